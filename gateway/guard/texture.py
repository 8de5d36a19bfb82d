"""What sort of text a short piece is: words, data, a drawing or plain damage."""

import re
from itertools import pairwise

_LETTER = re.compile(r"[^\W\d_]")
# Letters that spell no words: escapes, tags, hexadecimal and the literals that fill arrays.
_FILLER = re.compile(
    r"\\+[nrt]|</?[a-z][^<>|]{0,80}>|&nbsp;|(?:0x|\\x|#)[0-9a-f]+|\b(?:null|none|nan|true|false)\b", re.I
)
_SYNTAX = re.compile(r"""["']\s*[:,]|[{}|\t=]|;\s*$|;\n|\w\(|\w,\w""")
_PHRASE = re.compile(r"(?:\b[^\W\d_]{2,},? ){4}")
_CALCULATION = re.compile(r"[\d)] ?[=*^+] ?[\d(].{0,40}[\d)] ?[-=*^+/] ?[\d(]")
_FIELDS = re.compile(r"""["']\s*[:,]|\|.*\n|\t|;\s*\n|\w,\w.*\n|</\w|_{3}|\[ \]|^[A-Za-z]{2,8}$|^[A-Z\n]+$""")
_LONGEST_RECORD = 300
_CELL_MARKS = re.compile(r"[|│║&\[{(]")
_DENSE = re.compile("[\u3040-\u9fff\uac00-\ud7af]{2}")
_LINE_BREAK = re.compile(r"\n|\\n")
_NUMBER = re.compile(r"\d+")
_KEY = re.compile(r"""["']\w+\\?["'] ?:""")
# A field, a table row, a tag or a statement; or an indented line that is no list item, formula or sentence.
_ROW = re.compile(
    r"""\s*(?:"[^"]+" ?:|\w{3,} = |[|<{}\]])|.*[;{]$|\s+(?![\s*\d\\$]|- [*A-Z]|.*(?:\b[^\W\d_]{2,},? ){4})"""
)
_OPENING_CHARS = 6
_LABEL_CHARS = 16
# A piece may begin or end in the middle of an escape.
BLANK = re.compile(r"[nrt]?(?:\s|\\[nrt])*\\?")
_DAMAGE = re.compile("[!\ufffd\x00]+")
SPECIAL_TOKEN = re.compile(
    r"<[|｜][^<>\s]{1,40}[|｜]>|</?(?:s|pad|unk|eos|bos|mask|think|unused\d+)>|\[(?:PAD|UNK)\d*\]"
)


def has_letters(text: str) -> bool:
    return _LETTER.search(text) is not None


def density(text: str) -> int:
    """A character of Chinese, Japanese or Korean says about as much as two of any other script."""
    return 2 if not text.isascii() and _DENSE.search(text, len(text) // 2) else 1


def is_damage(unit: str) -> bool:
    """Whether a unit is what a broken engine writes, and hardly ever a sound one."""
    return bool(_DAMAGE.fullmatch(unit) or SPECIAL_TOKEN.search(unit + unit))


def is_drawn(unit: str) -> bool:
    """Whether a repeated unit holds no words, like a rule, padding or a row of cells."""
    if _CALCULATION.search(unit):
        return False
    # The unit may begin in the middle of a tag, so only what survives in every copy counts.
    once, twice = (len(_LETTER.findall(_FILLER.sub("", unit[:400] * copies))) for copies in (2, 3))
    return once == twice and not is_damage(unit)


def is_data(text: str) -> bool:
    """Whether text is code, a formula or a record, and not prose."""
    return _SYNTAX.search(text) is not None and _PHRASE.search(text.partition('"')[0]) is None


def is_record(unit: str) -> bool:
    """Whether a unit could be one entry of a table, an array or a listing."""
    return len(unit) <= _LONGEST_RECORD and _FIELDS.search(unit + unit) is not None


def is_listing(text: str) -> bool:
    """Whether some lines are a drawing, numbers, code, records, labels, or entries that all begin alike."""
    if len(_LETTER.findall(text)) < len(text) * 0.15 or len(_KEY.findall(text)) >= 4:
        return True
    lines = [line for line in _LINE_BREAK.split(text)[1:-1] if line.strip()]
    if len(lines) * _LABEL_CHARS > len(text) or sum(_ROW.match(line) is not None for line in lines) > len(lines) / 2:
        return True
    pairs = list(pairwise(_NUMBER.sub("0", line.lstrip()) for line in lines))
    alike = sum(above[:_OPENING_CHARS] == below[:_OPENING_CHARS] for above, below in pairs)
    return alike > len(pairs) * 0.6 and not all(len(above) < len(below) for above, below in pairs)


def last_line(text: str) -> str:
    """A line break that is escaped, inside a JSON string, counts too."""
    return text[-400:].rpartition("\n")[2].rpartition("\\n")[2]


def fits_a_drawing(unit: str, before: str) -> bool:
    """Whether a short unit, repeated after `before`, could be a rule, padding or the cells of a row."""
    if not is_drawn(unit) or ("\n" in unit and unit.isspace()):
        return False
    line = last_line(before)
    return not has_letters(line) or _CELL_MARKS.search(line) is not None
