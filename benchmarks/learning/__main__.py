"""What a pool, n-grams, several labels and a teacher gain, through HTTP, against a script.

docs/accuracy.md has the commands and the figures.
"""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean
from typing import Annotated, Any

import numpy as np
import typer
from sklearn.metrics import roc_auc_score

from benchmarks.error_budget import certified_splits
from benchmarks.in_process import Journal
from benchmarks.learning.cases import CASES, Case
from benchmarks.task_accuracy import decisions
from bicameral.cli.options import DEFAULT_URL, Url
from bicameral.client import Client
from bicameral.schemas.label_sets import join_labels
from bicameral.tasks.fitting.metrics import Floats, outcomes, reliability
from bicameral.tasks.fitting.set_metrics import set_figures, truth_table

Figures = dict[str, float]


def _scores(case: Case, options: Sequence[str], probabilities: Floats) -> Figures:
    labels = [label for _, label in case.test]
    if case.settings.get("kind") == "multilabel":
        truth = truth_table(list(map(join_labels, labels)), options)[:, :-1]
        found = set_figures(probabilities, truth)
        return {key: found[key] for key in ("micro_f1", "accuracy", "calibration_error")}
    inside = np.array([label != case.settings.get("none_label") for label in labels])
    answers = np.array([options.index(label) if label in options else -1 for label in labels])
    confidence, right = outcomes(probabilities[inside], answers[inside])
    gaps = (one.rows * abs(one.confidence - one.accuracy) for one in reliability(confidence, right))
    return {"accuracy": float(right.mean()), "calibration_error": sum(gaps) / len(right)}


def _by_task(client: Client, name: str, case: Case, timed: bool) -> Figures:
    client.put_task(name, **case.settings)
    if case.rows:
        client.add_rows(name, case.rows, skip_bad_rows=True)
    if case.pool:
        client.add_texts(name, case.pool)
    asked: dict[str, Any] = {"features": "encoder", "promote": True, **case.fit}
    version = client.fit(name, **asked)
    replies = decisions(client, name, case.test)
    figures = _scores(case, replies[0].options, np.array([one.probabilities for one in replies]))
    figures |= {"ngrams": bool(version.ngrams), "pool": bool(version.pool and version.pool.used)}
    if version.teacher:
        figures |= {"taught": version.teacher.texts, "confident": version.teacher.confident}
    if none_label := case.settings.get("none_label"):
        outside = [label == none_label for _, label in case.test]
        figures["auroc"] = roc_auc_score(outside, [reply.out_of_scope for reply in replies])
    if case.certifies:
        figures["accepted"] = fmean(certified_splits(replies, case.test)[0])
    if timed:  # A second fit finds the embeddings stored, so the difference is their cost.
        first, second = version.seconds or 0, client.fit(name, **asked).seconds or 0
        figures |= {"fit_seconds": first, "encoding_seconds": first - second}
    return figures


def main(
    data: Annotated[Path, typer.Argument(help="A folder with a subfolder for each data set.")],
    journal: Annotated[Path, typer.Argument(help="An interrupted run goes on from it.")],
    parts: Annotated[list[str], typer.Argument(help=", ".join(CASES))],
    script: Annotated[
        bool, typer.Option(help="Measure the script, which needs no server.")
    ] = False,
    url: Url = DEFAULT_URL,
) -> None:
    if unknown := set(parts) - CASES.keys():
        raise typer.BadParameter(f"there is no part {min(unknown)}")
    done = Journal(journal)
    for part in parts:
        draws: dict[str, list[Figures]] = defaultdict(list)
        for index, case in enumerate(CASES[part](data)):
            if script and not case.rows:
                continue
            if (name := f"{'script' if script else 'learning'}-{part}-{index}") not in done:
                if script:
                    from benchmarks.learning.script import predict  # It imports torch.

                    done[name] = _scores(case, *predict(case))
                else:
                    with Client(url) as client:
                        done[name] = _by_task(client, name, case, (part, index) == ("banking77", 0))
            draws[case.title].append(done[name])
        for title, own in draws.items():
            values = {key: [one[key] for one in own if key in one] for key in own[0]}
            cells = (
                f"{k} {fmean(v):.3f} ({min(v):.3f} to {max(v):.3f})" for k, v in values.items()
            )
            print(f"{title}: {', '.join(cells)}", flush=True)


if __name__ == "__main__":
    typer.run(main)
