"""`eggshape check`."""

from __future__ import annotations

from dataclasses import dataclass, field

from eggshape._loading import RulesLike, RuleSources


@dataclass(frozen=True)
class Finding:
    """What `check` found out about one rule, fact or op. It prints as the command does.

    One that has neither `passed` nor `failed` is unchecked: no instance of it could be made.
    """

    name: str
    place: str
    passed: bool
    failed: bool
    instances: int
    failures: list[str]
    counterexample: str | None
    unreached: list[str]
    """The arms of the rule that no instance has reached."""
    proved: bool
    """Whether it is proved for every size, which includes a proof over the reals."""
    proved_over_reals: bool
    tested_only: str | None
    """Why it has no proof, if one was tried."""
    text: str = field(repr=False)

    def __str__(self) -> str:
        return self.text


def check(rules: RulesLike | None = None, *, only: str = "", prove: bool = False) -> list[Finding]:
    """Runs the examples of `rules`, and searches each rule for a counterexample.

    `rules` are files, folders or texts; without any, the built-in rules are checked. `only` picks those
    whose name or file has that text in it. `prove` also tries to prove each rule for every size, with `z3`
    from the PATH.
    """
    builtin = RuleSources.of([]).load()
    loaded = builtin if rules is None else RuleSources.of(rules).load()
    if rules is not None and len(loaded) == len(builtin):
        return []
    findings = loaded.prove(only) if prove else loaded.check(only)
    return [Finding(**finding) for finding in findings]
