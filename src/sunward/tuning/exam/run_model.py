"""Prints, as a JSON list, what the `cost` of an examinee's program gives for each case."""

import contextlib
import json
import pathlib
import runpy
import sys


def main() -> None:
    program, cases = sys.argv[1:]
    results: list[object] = []
    with contextlib.redirect_stdout(sys.stderr):
        cost = runpy.run_path(program)["cost"]
        for case in json.loads(pathlib.Path(cases).read_text()):
            try:
                result = cost(case)
                results.append({key: result[key] for key in ("traffic_bytes", "buffer_bytes")})
            except Exception as error:
                results.append(repr(error)[:200])
    print(json.dumps(results, default=repr))


if __name__ == "__main__":
    main()
