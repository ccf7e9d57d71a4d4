"""Off-policy evaluation: estimates, confidence intervals and verdicts, computed from sums over a log's rows.

An evaluation goes through these packages in order:

1. `measuring` works out the design of the log, and sums a few terms of every row in one pass (`sums.py`).
2. `estimators` turns the sums into a policy's value, and `contrasts.py` into its lift over a baseline.
3. `intervals` gives each value and lift a confidence interval.
4. `gate` tests the policy against every baseline, guard and budget, and reaches a decision.
5. `judging` runs the steps above, and builds the result (`results.py`).
6. `analyses` answers what is asked next, such as of other budgets or of more rows, and ranks policies.

Some words are used throughout:

- A *subject* is a policy under evaluation, and a *baseline* is what it is compared with.
- A *logger*, or *version*, is one of the policies that wrote the log.
- A *cell* is the rows of one logger in one period of time. A *stratum* is the cells of loggers that ran side
  by side. Policies are compared only within a stratum.
- A *block* is a stretch of time, such as a day, and a *unit* is any group of correlated rows, such as a user.
- A row is *settled* once it is too old for its reward to be still on its way.
- A policy's *key* is the name under which its terms are summed. It is never shown to a user.

Inside this package a higher reward is always better: losses are negated when a log is read.
"""
