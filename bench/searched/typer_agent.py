"""The same agent behind typer, which sets a variable for a moment as it builds its parser."""

import typer
from long_agent import run


def main(question: str = "Please refund the broken order.") -> None:
    print(run(question))


typer.run(main)
