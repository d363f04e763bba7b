"""The one place where a package's kind of cell is chosen."""

from skillcell.cells.kind import Kind, SealedKind
from skillcell.cells.terms import Site, Terms
from skillcell.trust.recheck import Examination
from skillcell.trust.snapshot import Snapshot


def choose(
    site: Site, snapshot: Snapshot, examination: Examination, terms: Terms, trace: bool = False
) -> Kind:
    """`trace` is for a trial. A host pays to import only the kinds that it uses."""
    if examination.packed_launch:
        from skillcell.cells.server import ServerKind

        return ServerKind(site, snapshot, examination, terms, trace)
    if trace or terms.runtime or terms.grants:
        from skillcell.cells.jailed import JailedKind

        return JailedKind(site, snapshot, examination, terms, trace)
    return SealedKind(site, snapshot, examination, terms, trace)
