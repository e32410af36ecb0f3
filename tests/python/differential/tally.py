"""Counts of projects and of their verdicts: in all, by rule and by kind of context."""

from collections import Counter, defaultdict

COLUMNS = ["projects", "raised before", "fixed", "failed", "failed alone"]
LEGEND = """\
raised before: the old code could not be profiled or run, so the project was skipped.
fixed: hotfuse changed the project, and it was run before and after.
failed alone: failed with no second context. A project with two counts under both kinds."""


class Tally:
    def __init__(self):
        self.total = Counter()
        self.by_rule = defaultdict(Counter)
        self.by_kind = defaultdict(Counter)
        self.failures = []

    def add(self, project, verdict):
        counts = Counter(
            {
                "projects": 1,
                "raised before": int(verdict.raised_before is not None),
                "fixed": int(bool(verdict.fixed_files) and verdict.raised_before is None),
                "failed": int(verdict.failure is not None),
                "failed alone": int(verdict.failure is not None and len(project.kinds) == 1),
            }
        )
        for row in [self.total, self.by_rule[project.rule], *(self.by_kind[kind] for kind in project.kinds)]:
            row.update(counts)
        if verdict.failure:
            self.failures.append(describe(project, verdict.failure))

    def was_fixed(self, rule):
        return rule in self.by_rule and self.by_rule[rule]["fixed"] > 0

    def as_json(self):
        return {"total": self.total, "rules": self.by_rule, "kinds": self.by_kind, "failures": self.failures}

    def __str__(self):
        tables = [_table("rule", self.by_rule), _table("kind", self.by_kind), _table("", {"all": self.total})]
        return "\n\n".join([*tables, LEGEND])


def describe(project, outcome):
    return f"{project.name} {project.rule} {project.case} [{' + '.join(project.kinds)}] {outcome}"


def _table(title, rows):
    lines = [_line(title, COLUMNS)]
    lines += [_line(name, [rows[name][column] for column in COLUMNS]) for name in sorted(rows)]
    return "\n".join(lines)


def _line(name, cells):
    aligned = [f"{cell:>{len(column) + 2}}" for cell, column in zip(cells, COLUMNS, strict=True)]
    return f"{name:<28}" + "".join(aligned)
