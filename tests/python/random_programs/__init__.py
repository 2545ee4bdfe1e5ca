"""Random PyTorch programs, each compiled once and compared with PyTorch on troublesome inputs.

    cd tests/python
    python -m random_programs 0:200 --jobs 2 --results results.jsonl
    python -m random_programs 17 --show > program.py  # Cut it down, and then:
    python -m random_programs program.py

`writer` and `statements` make a program's source from a seed, `calls` makes its inputs, `oracle`
says which results are right, `trial` compiles and calls it, and `workers` outlives crashes.
"""
