"""MkDocs hooks that let the same Markdown read well both in the repository and on the site."""

import re
from pathlib import Path

from mkdocs.structure.files import File

ROOT = Path(__file__).resolve().parents[2]
ROOT_PAGES = ("README.md", "CHANGELOG.md")
"""Pages that lie above docs/ in the repository, and at the top of the site."""


def on_files(files, config):
    """Add the root pages to the site, with their links made relative to docs/."""
    for name in ROOT_PAGES:
        markdown = (ROOT / name).read_text("utf-8").replace("](docs/", "](")
        files.append(File.generated(config, name, content=markdown))
    return files


def on_page_markdown(markdown, **_):
    """Redirect links to the root pages, and unescape bars in the code spans of tables.

    GitHub needs those bars escaped, but Python-Markdown would show the backslash.
    """
    for name in ROOT_PAGES:
        markdown = markdown.replace(f"../{name}", name)
    return re.sub(r"`[^`\n]+`", lambda span: span[0].replace("\\|", "|"), markdown)
