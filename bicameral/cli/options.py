"""The flags that several commands have."""

from pathlib import Path
from typing import Annotated

import typer

from bicameral.client import transport
from bicameral.config.types import Kind, SingleKind

DEFAULT_URL = transport.DEFAULT_URL

FILE_FORMATS = "CSV, TSV, JSON, JSON Lines, Parquet, xlsx, Rasa or fastText; compressed too."
Url = Annotated[str, typer.Option(help="The running server.")]
File = Annotated[Path, typer.Argument(help=FILE_FORMATS)]
QuestionText = Annotated[str | None, typer.Option(help="What to ask about each row.")]
KindName = Annotated[Kind | None, typer.Option(help="Default: choice.")]
SingleKindName = Annotated[SingleKind | None, typer.Option(help="Default: choice.")]
_OPTION = "One option of a choice. Repeat the flag for each."
Options = Annotated[list[str] | None, typer.Option("--option", help=_OPTION)]
OptionsOrLabels = Annotated[
    list[str] | None, typer.Option("--option", help=f"{_OPTION} Default: the file's labels.")
]
TaskName = Annotated[str | None, typer.Option(help="A server's task, in place of the question.")]
NoneLabel = Annotated[str | None, typer.Option(help="The label of rows that fit no option.")]
StateColumn = Annotated[
    list[str] | None,
    typer.Option(help="The text's column. Repeat it to join several. Default: text or state."),
]
Header = Annotated[
    bool, typer.Option(help="With --no-header, name columns by number or letter: 1 or A.")
]
RowsKey = Annotated[str | None, typer.Option(help="The key of a JSON file's list of rows.")]
Sheet = Annotated[str | None, typer.Option(help="The name of a workbook's sheet.")]
Encoding = Annotated[
    str | None, typer.Option(help="A text file's encoding, such as cp1251. Default: detected.")
]
SkipBadRows = Annotated[
    bool, typer.Option("--skip-bad-rows", help="Leave out the rows that cannot be used.")
]
TruncateState = Annotated[
    int | None, typer.Option(min=1, help="Keep only this many characters of each text.")
]
LabelColumn = Annotated[
    list[str] | None,
    typer.Option(
        help="Default: label, answer or category. Repeat it for a column of 0 and 1 for each."
    ),
]
LabelSeparator = Annotated[
    str | None, typer.Option(help="What joins a multilabel's labels in a cell.")
]
SubjectColumn = Annotated[
    str | None, typer.Option(help="A column with whose text it is, by which it can be erased.")
]
QuestionColumn = Annotated[str | None, typer.Option(help="A column with each row's own question.")]
ModelName = Annotated[str | None, typer.Option(help="A configured model. Default: the first.")]
Concurrency = Annotated[
    int, typer.Option(min=1, max=1024, help="Rows in flight; 16 times this for an encoder.")
]
Limit = Annotated[int | None, typer.Option(min=1, help="Use only the first rows.")]
ThinkBudget = Annotated[int | None, typer.Option(min=0, help="The most tokens to think for.")]
Shortlist = Annotated[
    int | None, typer.Option(min=0, help="How many options the encoder leaves. 0 turns it off.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]

Source = Annotated[
    str | None,
    typer.Option("--model", help="A Hugging Face name or a folder, in place of the starter model."),
]
NoModel = Annotated[
    bool, typer.Option("--no-model", help="The encoder and its tasks alone. It needs no vLLM.")
]
Force = Annotated[
    bool, typer.Option("--force", help="Even if the task would then accept no answers.")
]
