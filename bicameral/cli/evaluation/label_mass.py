"""The warning that `doctor` and `eval` give about a low `label_mass`."""

LABEL_MASS_REMEDY = "Compare read-outs and layouts with `bicameral eval`, or fit a task"
_LOW = 0.5


def label_mass_problem(mass: float | None) -> str | None:
    if mass is None or mass >= _LOW:
        return None
    return (
        f"{mass:.0%} of the probability fell on a label, so the model wanted to say something else"
    )
