"""Runs the real engine, several workers of it, on one thread and a virtual clock, and checks its promises.

- `world/` and `kafka/` are what a worker needs: threads, clocks, disks, Redis and the log. `stand_ins.py`
  puts them in the place of the real ones.
- `stages/` are the pieces of a topology, each with a model of what it has to produce.
- `scenario.py` runs a topology, and has each stage judge the `evidence.py`. `storm.py` draws one from the
  seed and strikes it with all of `faults.py`; `outages.py` takes only a service away.

To cover a new feature, add a `Stage` to `stages/catalogue.py`, or a fault to `FAULTS`.
"""
