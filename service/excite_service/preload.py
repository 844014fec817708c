"""Importing this makes a process ready to fit models. The pools' children are forked from one that has."""

from excite_solvers.online.warmup import warm_up

warm_up()
