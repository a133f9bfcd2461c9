"""Counts, as messages and pages give them."""


def number(value: float) -> str:
    return f"{value:,.1f}".removesuffix(".0")


def counted(count: float, noun: str) -> str:
    return f"{number(count)} {noun}" + "s" * (count != 1)
