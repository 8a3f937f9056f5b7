"""Measure rec-dist beside its peers, and write the tables and the chart. `make benchmark` runs this."""

import sys
from pathlib import Path

from parts import agreement, graph, large, learning, preparing, ranking, sharded, training
from reporting import chart
from rig import measure_parts, parser_for

PARTS = {
    part.__name__.removeprefix("parts."): part
    for part in (training, large, graph, ranking, sharded, preparing, learning, agreement)
}

if __name__ == "__main__":
    parser = parser_for(__doc__, PARTS)
    parser.add_argument("--chart", type=Path, help="by default, beside the tables")
    parser.add_argument("--ranks", type=int, nargs="+", default=[1, 2], help="of the part `sharded`")
    options = parser.parse_args()
    tables, failed = measure_parts("speed", PARTS, options)
    file = options.chart or options.out / f"speed-{options.device}{'-small' * options.small}.svg"
    file.write_text(chart([line for lines in tables.values() for line in lines]))
    sys.exit(f"failed: {'; '.join(failed)}" if failed else 0)
