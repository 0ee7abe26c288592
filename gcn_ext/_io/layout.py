"""Works out how a text table is laid out: comments, separator, and where its rows start."""

import csv
import io
import re
from collections.abc import Callable, Iterator
from itertools import islice, takewhile
from typing import NamedTuple

from .cells import is_number, tidy

SAMPLE = 100  # lines that decide the separator and the header
# Comment lines and rows of bare separators. #N/A is no comment, but a spreadsheet's missing value.
_SKIPPED = re.compile(rb'\n(?:[ \t]*(?!#N/A)([#%][^\n]*)|(?:[ \t,;|]|"")+(?=\n))')
_EXCEL_SEPARATOR_LINE = re.compile(rb'"?sep=.?"?(?=\n)')
# Lines whose first two cells are separated by spaces, even if a comma or a tab comes later.
_SPACED = re.compile(r"\d+ +\d+(\s|$)|[^\s,;]+ +[^\s,;]+ +-?\d+,\d+$")


class Row(NamedTuple):
    line: int
    cells: list[str]

    def tidied(self) -> "Row":
        """With each cell tidied, and without the empty cells at its end."""
        cells = [tidy(cell) for cell in self.cells]
        while cells and not cells[-1]:
            cells.pop()
        return Row(self.line, cells)


def without_comments(text: bytes) -> tuple[bytes, list[tuple[int, str]]]:
    """Empties comment lines and rows of bare separators. Also returns each (line, comment)."""
    hint = _EXCEL_SEPARATOR_LINE.match(text)
    text = b"\n" + text[hint.end() if hint else 0 :]
    comments = []
    position = line = quotes = 0

    def empty(match: re.Match[bytes]) -> bytes:
        nonlocal position, line, quotes
        quotes += text.count(b'"', position, match.start())
        line += text.count(b"\n", position, match.end())
        position = match.end()
        if quotes % 2:  # inside a cell of several lines
            quotes += match[0].count(b'"')
            return match[0]
        if match[1]:
            comments.append((line, match[1].decode()))
        return b"\n"

    return _SKIPPED.sub(empty, text)[1:], comments


def rows(text: bytes, separator: str) -> Iterator[Row]:
    """The rows that pandas finds, with their lines. This is slow: for samples and errors only."""
    tab = " " if separator == " " else "\t"
    lines = (line.decode().replace("\t", tab) for line in io.BytesIO(text))
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    line = 1
    try:
        for cells in reader:
            if cells:
                yield Row(line, cells)
            line = reader.line_num + 1
    except csv.Error as error:
        raise ValueError(f"line {line} has an unclosed quote or a huge cell ({error})") from None


def head(text: bytes, separator: str) -> list[Row]:
    return [row for row in map(Row.tidied, islice(rows(text, separator), SAMPLE)) if row.cells]


def find_separator(text: bytes) -> str:
    """A tab, semicolon, comma or bar, or a space for any run of spaces and tabs."""
    sample = islice(re.finditer(rb'(?:"[^"]*"|[^\n])+', text), SAMPLE)
    lines = [re.sub(r'"[^"]*"', "q", line[0].decode()).strip(" ") for line in sample]

    def separates(line: str, separator: str) -> bool:
        first, found, _ = line.partition(separator)
        spaced = _SPACED.match(first) or _SPACED.fullmatch(line)
        return bool(found) and not spaced and not first.endswith((",", ";"))

    best, most = " ", 0
    for separator in "\t;,|":  # on a tie, commas are decimal or part of a name
        separated = [separates(line, separator) for line in lines]
        lower_half = separated[len(lines) // 2 :]  # titles stand in the upper half
        if sum(separated) > most and 2 * sum(lower_half) >= len(lower_half):
            best, most = separator, sum(separated)
    if best == "|" and all(re.fullmatch(r"\S*[^\s|]( +[^\s|]\S*)+", line) for line in lines):
        return " "  # the bars are inside names, such as gi|42
    if best == "\t" and len({len(line.split()) for line in lines}) == 1:
        # The tabs may only align the columns, or alternate with spaces.
        uneven = len({line.rstrip().count("\t") for line in lines}) > 1
        if uneven or (" " in lines[-1] and all(map(is_number, lines[-1].split()))):
            return " "
    return best


def find_header(sample: list[Row], score: Callable[[list[str]], int]) -> int | None:
    """The row with the most known column names, of those that have only titles above them."""
    ranks = {}
    for place, (line, cells) in enumerate(takewhile(lambda r: not is_number(r[1][0]), sample[:20])):
        above, below = sample[:place], sample[min(place + 1, len(sample) - 1)].cells
        words = not any(is_number(cell) for row in above for cell in row.cells)
        set_apart = not above or line > above[-1].line + 1 or is_number(below[0])
        set_apart |= all(len(row.cells) != len(cells) for row in above)
        is_data = above and any(map(is_number, cells))
        if score(cells) and not is_data and (set_apart or (words and any(map(is_number, below)))):
            ranks[place] = score(cells), len(cells) == len(below)
    return max(ranks, key=ranks.__getitem__, default=None)


def below_titles(head: list[Row], comments: dict[int, str]) -> int:
    """The first row of the table. Lines that could be edges are never taken for titles."""

    def is_apart(place: int) -> bool:  # by an empty line, not just by comments
        return any(n not in comments for n in range(head[place - 1].line + 1, head[place].line))

    # A first cell such as "1;2" counts too: it is a row of numbers with another separator.
    numeric = [bool(re.fullmatch(r"[-+]?\d[-+\d.,;\se]*", row.cells[0])) for row in head]
    count = numeric.index(True) if any(numeric) else 0
    if count and all(is_number(row.cells[0]) for row in head[count:]):
        # Only words stand above numeric ids. The last may be a header, or an edge from a name.
        last, width = head[count - 1], len(head[count].cells)
        lacks_a_name = 1 < len(last.cells) == width - 1 and not is_apart(count)  # as from R
        titles = count - (len(last.cells) == width or lacks_a_name)
        if titles < count and is_apart(count) and any(map(is_number, last.cells)):
            fix = "start it with # or remove the empty line below it"
            raise ValueError(f"line {last.line} may be a title or an edge; {fix}")
        if is_apart(titles) or all(len(row.cells) != width for row in head[:titles]):
            return titles
    # Among names, a title is a single cell with an empty line below.
    count = next((i for i, row in enumerate(head) if len(row.cells) > 1), 0)
    return count if is_apart(count) and not numeric[0] else 0
