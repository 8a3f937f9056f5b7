"""The text files of KGAT's release: train.txt, test.txt and kg_final.txt, all of whole numbers from 0."""

import pyarrow as pa

from rec_dist.core.errors import UserError
from rec_dist.core.progress import Report
from rec_dist.core.schema import SPLITS
from rec_dist.preparation.cells import as_tokens, cast
from rec_dist.preparation.earlier import Earlier
from rec_dist.preparation.files import RawFiles
from rec_dist.preparation.graphs.knowledge import Knowledge, read_knowledge
from rec_dist.preparation.sequences.lines import listed_interactions
from rec_dist.preparation.sequences.log import Log, joined
from rec_dist.preparation.sequences.words import read_word_lines
from rec_dist.preparation.splits import TRAIN

_TRIPLES = "kg_final"


def find_text_files(files: RawFiles) -> tuple[list[RawFiles], RawFiles]:
    """Those of the three splits, of which validation may have none, and that of the triples."""
    found = {}
    for part in (*SPLITS, _TRIPLES):
        paths = [path for path in files.paths if path.name.lower().removesuffix(".gz") == f"{part}.txt"]
        if len(paths) > 1:
            raise UserError(f"{paths[0]} and {paths[1]} are both {part}.txt: name the folder of one data set")
        if not paths and part != "valid":
            raise UserError(f"{files.named[0][0]} has no {part}.txt; a table of interactions needs --triples")
        found[part] = RawFiles.find(paths)
    return [found[split] for split in SPLITS], found[_TRIPLES]


def read_lists(parts: list[RawFiles], report: Report) -> Log:
    files = joined(parts)
    blocks = files.blocks(read_word_lines)
    log = Log(files, blocks, lambda block: listed_interactions(block.convert_words(_as_ids)), report)
    if TRAIN not in log.origins(parts)[:1]:
        raise UserError(f"{files.paths[0]}, line 1, column 2: expected a user and then items, but no line has an item")
    return log


def read_triples(files: RawFiles, earlier: Earlier | None, report: Report) -> Knowledge:
    return read_knowledge(
        files, files.blocks(read_word_lines), lambda block: block.columns(3, _as_ids), earlier, report
    )


def _as_ids(words: pa.Array) -> pa.Array:
    """Spelled alike, so that 007 is 7."""
    return cast(as_tokens(words), pa.uint64(), "expected a whole number of 0 or more, found {}").cast(pa.string())
