"""Judges plain `hotfuse check --fix` by running generated projects before and after it.

A project is one case of tests/fixtures in one or two contexts: things that real projects do to such code.
`scripts/differential --help` says how to run it.

fixtures, inputs      the cases, and the arguments that they take
draft, contexts/      a project in the making, and what each kind of context does to it
generation            which case meets which contexts, target and settings
rendering, project    a draft's files, and the folder that keeps them
machines              runs and profiles a project, in a fork
agreement             whether two runs differ by more than rounding
judge, tally          one project's verdict, and the counts of all
"""
