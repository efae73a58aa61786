"""Which column holds what, judged from all the rows of a training table."""

import collections
import logging
import re

from capskit.core.errors import CapskitError, first_few, option
from capskit.data.readers.file_kinds import is_media_name
from capskit.data.readers.labels import likeness
from capskit.data.readers.names import words_of
from capskit.data.readers.reading import Reading
from capskit.data.readers.tables import numbers
from capskit.data.readers.tables.headers import LABEL_NAMES, TEXT_NAMES
from capskit.data.readers.tables.sheets import Sheet
from capskit.data.schema import Content

log = logging.getLogger(__name__)

FLAGS = dict.fromkeys(("1", "1.0", "1,0", "true", "yes"), True)
FLAGS |= dict.fromkeys(("0", "0.0", "0,0", "false", "no", ""), False)
_MOST_FEATURES = 64  # beyond this, columns are steps or pixels, and labels stand first or last
_TIME_NAMES = "time|timestamp|date|datetime|createdat"
_ID_NAMES = r"|no|nr|row|unnamed\d+|level\d|(row|sample|image)id"
_NO_TEXT = re.compile(r"\S+\.[a-zA-Z][a-zA-Z0-9]{1,3}$|\{'.*\}$|\[\[|.*\0", re.DOTALL)
_TOTALS = re.compile(r"((grand )?totals?|sum|mean|average):?", re.IGNORECASE)
_GROUP_NAMES = "(patient|subject|subj|participant|speaker|donor|person|user)(id|no|nr|number|name)?"
_ID_WORDS = {"id", "ids", "idx", "index", "label", "class", "target"}


def find_labels(sheet: Sheet, free: list[int], reading: Reading) -> list[int]:
    """One column, or one of zeros and ones for each class; none, if the table has no labels."""
    is_label = sheet.numeric if reading.regression else sheet.repeats
    for pattern in LABEL_NAMES:
        found = [at for at in sheet.named(pattern) if at in free]
        axes = {"x", "z"} <= set(sheet.keys)
        found = [at for at in found if sheet.keys[at] != "y" or (is_label(at) and not axes)]
        if len(found) > 1 and reading.labels != "ignored":
            raise CapskitError(
                f"Any of {sheet.listed(found)} in {sheet.shown} may be the labels. Name one with "
                f"{option('label_column')}."
            )
        if found:
            return found[:1]
    if reading.regression and reading.labels == "needed":
        raise CapskitError(
            f"Name the column of {sheet.shown} that is to be predicted, or a range of them, with "
            f"{option('label_column')}. The columns are {first_few(map(repr, sheet.names))}."
        )
    if reading.regression:
        return []
    if reading.classes:
        return _holding_the_classes(sheet, free, reading)
    if 1 < len(flags := _flags(sheet, free)) < len(sheet.names):
        return flags
    found = list(filter(sheet.repeats, _candidates(sheet, free)))
    if len(found) == 1 and len(sheet.names) > 1:
        return found
    if reading.labels == "needed":
        likely = f" The likely ones are {sheet.listed(found)}." if found else ""
        raise CapskitError(
            f"Cannot tell which column of {sheet.shown} has the labels. Give its name or number, "
            f"with -1 for the last, as {option('label_column')}. The columns are "
            f"{first_few(map(repr, sheet.names))}.{likely} To predict a number, also give "
            f"{option('task', 'regression')}."
        )
    return []


def _flags(sheet: Sheet, free: list[int]) -> list[int]:
    found = []
    for at in sorted(set(free) - _identifiers(sheet)) if sheet.has_header else ():
        if sheet.mostly(at, lambda cell: cell.lower() in FLAGS):
            found.append(at)
        elif sheet.numeric(at):  # among other numbers, they may as well be features
            return []
    return found


def _candidates(sheet: Sheet, free: list[int]) -> list[int]:
    wide = len(free) > _MOST_FEATURES
    return [at for at in free if not wide or at in (free[0], free[-1]) or not sheet.numeric(at)]


def _holding_the_classes(sheet: Sheet, free: list[int], reading: Reading) -> list[int]:
    """For a model that saved no label column. A column that is all zeros says little."""
    classes = set(reading.classes)
    flags = [at for at in free if sheet.has_header and sheet.names[at] in classes]
    if len(flags) == len(classes):
        return flags
    known, as_wide = set(map(likeness, classes)), len(sheet.names) == reading.table.width
    found = [
        at
        for at in _candidates(sheet, free)
        if sheet.mostly(at, lambda cell: likeness(cell) in known)
        and (as_wide or not sheet.numeric(at) or len(sheet.counts(at)) > 1)
    ]
    return sorted(found, key=lambda at: (at not in (free[0], free[-1]), -len(sheet.counts(at))))[:1]


def _identifiers(sheet: Sheet) -> set[int]:
    """Row numbers, IDs and times are no features."""
    named = (at for at, name in enumerate(sheet.names) if words_of(name) & _ID_WORDS)
    # A column with fractions, such as a body mass index, is a measurement whatever its name.
    found = {at for at in named if not (sheet.parsed[at] and (sheet.frame.iloc[:, at] % 1).any())}
    found |= set(sheet.named(f"{_ID_NAMES}|{_TIME_NAMES}"))
    found |= set(filter(sheet.numeric, sheet.named("subject|user|patient|participant")))
    if len(sheet.frame) >= numbers.MANY and sheet.parsed[0]:
        first = sheet.frame.iloc[:, 0]
        found |= {0} if first.iloc[0] in (0, 1) and (first.diff()[1:] == 1).all() else set()
    return found


def find_inputs(sheet: Sheet, free: list[int], labelled: bool, reading: Reading) -> list[int]:
    kind, identifiers = reading.expected_kind, _identifiers(sheet)
    if not free:
        raise CapskitError(f"{sheet.shown} has no column but the labels.")
    paths = [at for at in free if not sheet.parsed[at] and sheet.mostly(at, is_media_name)]
    # An identifier is no input, unless it is all there is: then it names a file.
    free = [at for at in free if at not in identifiers or at in paths] or free
    numeric = [at for at in free if sheet.numeric(at)]
    others = sorted(set(free) - {*paths, *numeric})
    # Remarks in a few of the rows are no input either, if anything else is.
    remarks = {at for at in others if 2 * sheet.filled[at] < max(sheet.filled[free])}
    texts = [at for at in others if at not in remarks]
    named = [at for at in sheet.named(TEXT_NAMES) if at in free and at not in remarks]
    prose = [at for at in texts if sheet.mostly(at, lambda cell: len(cell.split(None, 3)) > 2)]
    if kind == "text" and not labelled and not sheet.has_header and len(free) > 1:
        raise texts_or_columns(sheet)
    if kind != "text" and len(packed := list(filter(sheet.packed, texts))) == 1:
        return packed
    written = sorted({*named, *(at for at in prose if not (named and sheet.repeats(at)))})
    many = len(numeric) >= numbers.MANY or (len(numeric) > 1 and not paths and not texts)
    if (kind == "signal" and not paths) or (many and kind != "text" and (kind or not written)):
        if not numeric:
            raise CapskitError(f"{sheet.shown} has no columns of numbers.")
        if len(numeric) < numbers.MANY and sheet.named(_TIME_NAMES):
            log.warning(
                "Each row of %s is one example. If it is one step of a recording, cut that into "
                "windows, and save them in an .npz file as x (count, steps, channels) and y.",
                sheet.shown,
            )
        return numeric
    if written and (kind == "text" or not (kind or paths)):
        return written
    choices = (
        [paths, texts, numeric]
        if kind in ("image", "text")
        else [paths, texts if kind or len(numeric) < 2 else []]
    )
    if len(found := next((each for each in choices if each), [])) == 1:
        return found
    if numeric and not found:
        raise _not_only_numbers(sheet, numeric, texts)
    raise CapskitError(
        f"Any of {sheet.listed(found or free)} in {sheet.shown} may be the input. Name one or a "
        f"range with {option('input_column')}, or give {option('kind', 'signal')} for the numbers."
    )


def _not_only_numbers(sheet: Sheet, numeric: list[int], worded: list[int]) -> CapskitError:
    if not worded:
        return CapskitError(
            f"The numbers in {sheet.listed(numeric)} of {sheet.shown} may be measurements, codes "
            f"or the names of files. Give {option('kind')} as signal, text or image."
        )
    cell = next((cell for cell in sheet.counts(worded[0]) if not numbers.is_value(cell)), "")
    return CapskitError(
        f"{sheet.shown} has numbers in {sheet.listed(numeric)}, and other cells, such as "
        f"{cell[:40]!r}, in {sheet.listed(worded)}. Features must be numbers, so encode those "
        f"first (pandas.get_dummies does so for categories). Or choose the inputs with "
        f"{option('input_column')}, as one column or a range FIRST:LAST. To use just the numeric "
        f"columns, give {option('kind', 'signal')}."
    )


def texts_or_columns(sheet: Sheet) -> CapskitError:
    return CapskitError(
        f"The rows of {sheet.shown} may be texts with commas, or several columns. Put the texts in "
        f"quotation marks or in a .txt file, or give {option('input_column')}."
    )


def content_of(sheet: Sheet, inputs: list[int], reading: Reading) -> Content:
    kind, at = reading.expected_kind, inputs[0]
    if kind == "text":
        return "text"
    if len(inputs) > 1:
        worded = sum(not sheet.numeric(each) for each in inputs)
        return "text" if kind is None and 2 * worded > len(inputs) else "numbers"
    if sheet.mostly(at, is_media_name) or (reading.schema and reading.schema.sample_rate):
        return "paths"
    if kind == "signal" or sheet.packed(at) or sheet.mostly(at, numbers.is_list):
        return "numbers"
    if kind or at in _identifiers(sheet):
        return "paths"
    if sheet.mostly(at, _NO_TEXT.match):
        raise CapskitError(
            f"The column {sheet.names[at]!r} of {sheet.shown} seems to name files that are no "
            f"images or audio, or to hold nested or binary data: "
            f"{next(iter(sheet.counts(at)))[:60]!r}. Save "
            f"those as image files or in an .npz file, or give {option('kind', 'text')}."
        )
    return "text"


def are_features(sheet: Sheet, inputs: list[int]) -> bool:
    """Steps and pixels are only numbered, as t1 to t90. Features have names of their own."""
    stems = collections.Counter(stem_of(sheet.names[at]) for at in inputs)
    return sheet.has_header and 2 * max(stems.values()) <= len(inputs)


def stem_of(name: str) -> str:
    return re.sub(r"[-+]?\d[\d.,]*(e[-+]?\d+)?", "#", name.casefold())


def warn_of_groups(sheet: Sheet, free: list[int]) -> None:
    for at in sheet.named(_GROUP_NAMES):
        # A subject with many words is that of a message.
        short = sheet.mostly(at, lambda cell: len(cell.split()) < 3)
        if at in free and short and 1 < len(sheet.counts(at)) < sheet.filled[at]:
            log.warning(
                "In %s, several rows have the same %r. If they land on both sides of a split, the "
                "scores are too high. To keep them together, give %s.",
                *(sheet.shown, sheet.names[at], option("group_column", sheet.names[at])),
            )


def warn_of_totals(sheet: Sheet) -> None:
    for at in (at for at, parsed in enumerate(sheet.parsed) if not parsed):
        cell = str(sheet.frame.iloc[-1, at]).strip()
        if _TOTALS.fullmatch(cell) and sheet.counts(at)[cell] == 1:
            log.warning(
                "The last row of %s says %r, and is read as an example. If it sums up the others, "
                "delete it.",
                *(sheet.shown, cell),
            )


def warn_of_leaks(sheet: Sheet, inputs: list[int], label: int) -> None:
    def follows(at: int) -> bool:
        pairs = sheet.frame.iloc[:, [label, at]]
        return len(pairs[:1000].drop_duplicates()) <= classes == len(pairs.drop_duplicates())

    if len(inputs) > _MOST_FEATURES or not sheet.repeats(label):
        return
    classes = len(sheet.counts(label))
    if leaking := [at for at in inputs if follows(at) and sheet.repeats(at)]:
        log.warning(
            "These inputs of %s follow from the label, and give it away: %s. Choose others "
            "with %s.",
            *(sheet.shown, sheet.listed(leaking), option("input_column", "FIRST:LAST")),
        )
