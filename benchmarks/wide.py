"""Time shapes that nothing was tuned for, and every command, with the worst first."""

import sys
from pathlib import Path

from parts import shapes, whole_commands
from rig import measure_parts, parser_for

PARTS = {"shapes": shapes, "commands": whole_commands}

if __name__ == "__main__":
    parser = parser_for(__doc__, PARTS)
    parser.add_argument("--criteo", type=Path, help="a raw Criteo file, to time from there to its test AUC")
    _, failed = measure_parts("wide", PARTS, parser.parse_args())
    sys.exit(f"failed: {'; '.join(failed)}" if failed else 0)
