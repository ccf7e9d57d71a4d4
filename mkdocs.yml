site_name: offpolicy
site_description: Off-policy evaluation and learning for contextual bandits.
strict: true
use_directory_urls: false # so that the site also opens from a folder
exclude_docs: /tools/
hooks: [docs/tools/hooks.py]
watch: [README.md, CHANGELOG.md]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false # the site loads nothing from other hosts
  features: [navigation.sections, navigation.footer, content.code.copy]
  palette:
    - { media: "(prefers-color-scheme: light)", scheme: default }
    - { media: "(prefers-color-scheme: dark)", scheme: slate }
extra:
  generator: false

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: { permalink: true }

nav:
  - Home: README.md
  - tutorial.md
  - concepts.md
  - How to:
      - how-to/log-decisions.md
      - how-to/evaluate-your-model.md
      - how-to/run-an-ab-test.md
      - how-to/read-an-ab-test.md
      - how-to/predict.md
      - how-to/budgets-and-guardrails.md
      - how-to/slates.md
      - how-to/amounts.md
      - how-to/build-a-recommender.md
      - how-to/recommend-from-sequences.md
      - how-to/serve.md
      - how-to/learn-as-you-serve.md
      - how-to/large-logs.md
      - how-to/simulate.md
      - how-to/from-vw-or-obp.md
  - Reference:
      - reference/commands.md
      - reference/python.md
      - reference/conventions.md
      - reference/input-files.md
      - reference/results.md
      - reference/warnings.md
      - reference/http.md
      - reference/stored-files.md
  - Methods:
      - methods/evaluation.md
      - methods/learning.md
      - methods/loop.md
      - methods/papers.md
  - benchmarks.md
  - Project:
      - contributing.md
      - adding-a-learner.md
      - CHANGELOG.md
