"""`offpolicy learn`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from offpolicy.cli.options import (
    Against,
    Budget,
    Cost,
    Estimator,
    Force,
    Guards,
    Json,
    Level,
    Reading,
    Report,
    Require,
    Seed,
    ThreadCount,
    listed,
    reads_a_log,
)
from offpolicy.errors import NotShippingError

METHODS = "auto, crm, wcrm, dr, trees, rules, nce-likelihood, nce-value or nce-reward."


def _setting(help: str, metavar: str = "X") -> Any:
    return typer.Option(
        help=help, metavar=metavar, rich_help_panel="Settings (tuned unless given)", show_default=False
    )


@reads_a_log
def learn(
    reading: Reading,
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="POLICY", help="The policy file to write.")
    ],
    logs: Annotated[
        list[Path] | None, typer.Argument(metavar="LOG...", help="Files or folders.", show_default=False)
    ] = None,
    demos: Annotated[
        list[Path] | None,
        typer.Option(metavar="FILE", help="Playlists, or a table of basket,item; may be repeated."),
    ] = None,
    method: Annotated[str, typer.Option(metavar="M", help=METHODS)] = "auto",
    test: Annotated[
        float | None,
        typer.Option(help="The share of rows kept for the verdict. Default: 0.2; a third of slates."),
    ] = None,
    progressive: Annotated[
        bool, typer.Option("--progressive", help="Judge on four fifths of the rows, and learn from them all.")
    ] = False,
    require: Require = None,
    against: Against = None,
    guard: Guards = None,
    cost: Cost = None,
    budget: Budget = None,
    level: Level = 0.95,
    estimator: Estimator = "auto",
    report: Report = None,
    force: Force = False,
    json: Json = False,
    seed: Seed = 0,
    threads: ThreadCount = None,
    variance_penalty: Annotated[
        float | None, _setting("Linear methods: standard errors taken off the value.")
    ] = None,
    clip: Annotated[float | None, _setting("Linear methods: the largest importance weight.")] = None,
    l2: Annotated[float | None, _setting("The penalty on squared weights.")] = None,
    divergence: Annotated[
        str | None, _setting("wcrm: guarded (default), self-normalized, unclipped or empirical.", "D")
    ] = None,
    start: Annotated[str | None, _setting("Linear methods: where the search begins.", "zero|logger")] = None,
    temperature: Annotated[float | None, _setting("1 is the policy as fitted; less is sharper.")] = None,
    depth: Annotated[
        int | None, _setting("rules: the most questions to ask of a row. Default: 3.", "N")
    ] = None,
    dim: Annotated[int | None, _setting("NCE: the length of a vector.", "N")] = None,
    negatives: Annotated[int | None, _setting("NCE: noise items for each pair.", "N")] = None,
    alpha: Annotated[
        float | None, _setting("NCE: the log's weight; 1 is the log alone, 0 the demos alone.")
    ] = None,
    tie: Annotated[float | None, _setting("NCE: the pull between an item's two vectors.")] = None,
    epochs: Annotated[int | None, _setting("NCE: exactly this many, with no early stop.", "N")] = None,
    nce_loss: Annotated[str | None, _setting("NCE: ranking (default), or the paper's binary.", "L")] = None,
    tables: Annotated[str | None, _setting("NCE: separate (default), or the paper's shared.", "T")] = None,
    memory: Annotated[
        int | None, _setting("Embeddings: earlier items to look at. Default: 10 with a history, or 0.", "N")
    ] = None,
    support: Annotated[
        str, _setting("Embeddings: propose only logged pairs (default), or all.", "logged|all")
    ] = "logged",
) -> None:
    """Learn a policy from a log, save it, and judge it on rows that it never saw."""
    from offpolicy.api import learning
    from offpolicy.api.reading import read_demos
    from offpolicy.api.replacing import POLICY, REPORT
    from offpolicy.cli import outputs, terminal

    inputs = outputs.files_of([*(logs or ()), reading.action_features], reading.format is not None)
    inputs += outputs.files_of(demos or (), any_suffix=True)
    outputs.check_outputs([(output, POLICY), (report, REPORT)], inputs, force)
    outputs.check_outputs([(report, None)], outputs.files_of([against]))  # a policy may replace its baseline
    log = reading.read(logs, threads) if logs else None
    with terminal.working("Learning") as progress:
        described = None if logs else reading.action_features
        shown = (
            read_demos(
                demos,
                encoding=reading.encoding,
                action_features=described,
                categorical=listed(reading.categorical),
                case_sensitive=reading.case_sensitive,
            )
            if demos
            else None
        )
        result = learning.learn(
            log, demos=shown, method=method, test=test, require=require, against=against, level=level,
            variance_penalty=variance_penalty, clip=clip, l2=l2, divergence=divergence, start=start,
            temperature=temperature, dim=dim, negatives=negatives, alpha=alpha, tie=tie, epochs=epochs,
            nce_loss=nce_loss, tables=tables, support=support, progressive=progressive, seed=seed,
            guard=guard or (), cost=",".join(cost or ()), budget=budget, depth=depth, threads=threads,
            memory=memory, estimator=estimator, progress=progress,
        )  # fmt: skip
    refusal = None
    if result.evaluation is not None and result.evaluation.passed is False:
        refusal = f"{output} was not written."
    else:
        try:
            result.policy.save(output, force=force)
        except NotShippingError as error:
            refusal = str(error)
    if report:
        result.report(report, command=terminal.command_line(), force=force)
    terminal.show(result, json)
    terminal.note(refusal or f"Wrote {output}.")
    if report:
        terminal.note(f"Wrote {report}.")
    raise typer.Exit(int(refusal is not None))
