"""The options of `edge-train fit`, apart from all that is slow to import."""

from dataclasses import dataclass, field
from pathlib import Path

from edge.schema import require

ARCHITECTURES = ("matched", "strided")


@dataclass(frozen=True)
class FitOptions:
    site: Path | None = None
    hits: list[Path] = field(default_factory=list)
    pretrain: list[Path] = field(default_factory=list)
    channels: list[int] = field(default_factory=list)
    noise_kinds: list[str] = field(default_factory=list)
    arch: str | None = None
    effort: float = 1.0
    seed: int = 0
    output: Path = Path("model")

    def __post_init__(self) -> None:
        require(self.site or self.hits, "give --hits with labelled hits, --site with a drawing, or both")
        require(0.01 <= self.effort <= 100, "--effort must be 0.01 to 100")
        require(self.seed >= 0, "--seed must be 0 or more")
