"""Writes the values of OpenSSH's options."""


def escaped(text: str) -> str:
    """Protects text in an option whose `%` tokens OpenSSH expands."""
    return text.replace("%", "%%")


def quoted(text: str) -> str:
    if not any(letter in text for letter in " \"'\\#="):
        return text
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'
