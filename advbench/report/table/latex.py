"""A table as a LaTeX fragment that needs only booktabs, in any font encoding."""

import re
import unicodedata

from advbench.report.table.layout import Entry, Layout

GREEK_NAMES = (
    "alpha beta gamma delta varepsilon zeta eta theta iota kappa lambda mu nu xi - pi rho varsigma "
    "sigma tau upsilon varphi chi psi omega"
)
MATH_COMMANDS = {
    **{chr(ord("α") + i): name for i, name in enumerate(GREEK_NAMES.split()) if name != "-"},
    **{c: unicodedata.name(c).split()[-1].title() for c in "ΓΔΘΞΠΣΦΨΩ"},
    "Λ": "Lambda",
    "ϵ": "epsilon",
    "µ": "mu",
    "±": "pm",
    "×": "times",
    "∞": "infty",
    "≤": "leq",
    "≥": "geq",
    "→": "rightarrow",
    "≈": "approx",
    "·": "cdot",
    "~": "sim",
}
REPLACEMENTS = {
    **{character: f"\\{character}" for character in "_%&#${}"},
    **{character: f"$\\{name}$" for character, name in MATH_COMMANDS.items()},
    # After \\ or a rule, [ and * would start an argument. ` forms ligatures.
    **{character: f"{{{character}}}" for character in "[]*`"},
    "\\": r"\textbackslash{}",
    "^": r"\textasciicircum{}",
    "|": r"\textbar{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    '"': r"\texttt{\char34}",
    "–": r"\textendash{}",
    "—": r"\textemdash{}",
    "−": "$-$",
    "ß": r"\ss{}",
    "ø": r"\o{}",
    "Ø": r"\O{}",
    "æ": r"\ae{}",
    "ł": r"\l{}",
    "Ł": r"\L{}",
}
ACCENT_COMMANDS = dict(
    zip("\u0300\u0301\u0302\u0303\u0304\u0307\u0308\u030a\u030c\u0327", "`'^~=.\"rvc", strict=True)
)
UNICODE_COMMAND = r"\advbenchchar"
UNICODE_DEFINITION = (
    "% XeLaTeX and LuaLaTeX print the character, and pdfLaTeX prints its code point.\n"
    rf"\providecommand{{{UNICODE_COMMAND}}}[2]{{\ifdefined\Umathchar#1\else{{[U+#2]}}\fi}}%"
)


def render_latex(layout: Layout) -> str:
    """A `tabular` and its notes, for `\\input` inside a `table` environment."""
    alignment = "l" * layout.label_count + "r" * (len(layout.header) - layout.label_count)
    lines = [
        rf"\begin{{tabular}}{{{alignment}}}",
        r"\toprule",
        " & ".join(_format_entry(Entry(title)) for title in layout.header) + r" \\",
        r"\midrule",
        *(" & ".join(map(_format_entry, row)) + r" \\" for row in layout.body),
        r"\bottomrule",
        r"\end{tabular}",
        r"\par\smallskip",
        *(rf"{{\footnotesize {_escape_text(note)}\par}}" for note in layout.notes),
    ]
    if any(UNICODE_COMMAND in line for line in lines):
        lines.insert(0, UNICODE_DEFINITION)
    return "\n".join([r"% Requires \usepackage{booktabs}.", *lines, ""])


def _format_entry(entry: Entry) -> str:
    text = _escape_text(entry.text)
    if text.startswith("("):  # It would be the trim argument of a rule.
        text = "{}" + text
    return rf"{text}\textsuperscript{{{entry.marks}}}" if entry.marks else text


def _escape_text(text: str) -> str:
    escaped = "".join(map(_escape_character, unicodedata.normalize("NFC", text)))
    escaped = re.sub(r"^-(?=\d)", "$-$", escaped)
    return re.sub("-(?=-)", "-{}", escaped)


def _escape_character(character: str) -> str:
    if character in REPLACEMENTS:
        return REPLACEMENTS[character]
    if not character.isprintable():
        return " "
    if character.isascii():
        return character
    base, *accents = list(unicodedata.normalize("NFD", character))
    if base.isascii() and base.isalpha() and len(accents) == 1 and accents[0] in ACCENT_COMMANDS:
        return f"\\{ACCENT_COMMANDS[accents[0]]}{{{base}}}"
    return f"{UNICODE_COMMAND}{{{character}}}{{{ord(character):04X}}}"
