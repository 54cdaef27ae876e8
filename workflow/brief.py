"""A filter for Snakemake's output in `make`: it drops routine lines and most progress lines."""

import io
import re
import sys

ROUTINE_LINE = re.compile(
    r"Using (workflow|shell)|Assuming|Building DAG|Provided|Rules claiming|Conda env|Select jobs|"
    r"Execute \d|\[\w{3} \w{3} .*\]$|Finished jobid|Removing temporary|Complete log|Elapsed time|"
    r"--keep-incomplete mode|$"
)
PROGRESS_LINE = re.compile(r"(\d+) of (\d+) steps")


def main() -> None:
    """Copy standard input to standard output, with one progress line for each 10% of the steps."""
    last_decile = 0
    # `newline=""` preserves the carriage returns with which a progress bar ends its lines.
    for line in io.TextIOWrapper(sys.stdin.buffer, newline="", errors="replace"):
        if progress := PROGRESS_LINE.match(line):
            decile = 10 * int(progress[1]) // int(progress[2])
            if not last_decile < decile < 10:
                continue
            last_decile = decile
        if not ROUTINE_LINE.match(line):
            print(line, end="", flush=True)


if __name__ == "__main__":
    main()
