"""A text's subject: whoever may ask for it to be erased, such as a customer's id."""

from pydantic import TypeAdapter, ValidationError

from bicameral.schemas.settings import MAX_SUBJECT_LENGTH, Subject

_SUBJECT = TypeAdapter[str](Subject)


def subjects_in(value: object) -> list[str]:
    """None, one or a list. Raises ValueError for anything but text and whole numbers."""
    given = [] if value is None else value if isinstance(value, list) else [value]
    try:
        return list(map(_SUBJECT.validate_python, given))
    except ValidationError:
        rule = f"a whole number, or text of 1 to {MAX_SUBJECT_LENGTH} characters"
        raise ValueError(f"a subject must be {rule}") from None
