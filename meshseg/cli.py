"""The `meshseg` command. Each verb is a thin wrapper of the Python function of its name."""

import argparse
import atexit
import gc
import sys
from collections.abc import Sequence

from meshseg import __version__
from meshseg.errors import MeshsegError

_VERBS = {
    "demo": "train on a generated town, label an unseen one and draw it",
    "check": "report on a mesh or a data folder before training",
    "train": "train a model on labelled tiles, or resume",
    "predict": "label meshes with a trained model",
    "evaluate": "score labelled files against the truth",
    "view": "draw a mesh as a PNG picture or an HTML page",
    "reproduce": "run a paper's experiments on SUM, and compare the scores",
    "info": "show versions and kernels, and test the kernels",
}


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command line, and return its exit status."""
    parser = argparse.ArgumentParser(
        prog="meshseg",
        usage="meshseg COMMAND ...",
        description="Label every face of a textured 3D mesh.\n\ncommands:\n"
        + "\n".join(f"  {verb:11}{summary}" for verb, summary in _VERBS.items()),
        epilog="`meshseg COMMAND --help` lists a command's options.",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"meshseg {__version__}")
    parser.add_argument("verb", choices=_VERBS, metavar="COMMAND", help=argparse.SUPPRESS)
    argv = list(sys.argv[1:] if argv is None else argv)
    verb = parser.parse_args(argv[:1]).verb

    atexit.register(gc.freeze)  # spares a last search for garbage among torch's objects

    from meshseg import commands
    from meshseg.console import note

    try:
        return commands.run(verb, _VERBS[verb], argv[1:])
    except MeshsegError as error:
        note(f"meshseg: {error}")
    except OSError as error:
        note(f"meshseg: {error.filename or verb}: {error.strerror or error}")
    except MemoryError:
        note(f"meshseg: {verb}: out of memory")
    except KeyboardInterrupt:
        note("meshseg: interrupted")
        return 130
    return 1
