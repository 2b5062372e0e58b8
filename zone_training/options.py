"""The options of `edge-train`, apart from all that is slow to import."""

from dataclasses import dataclass, field
from pathlib import Path

from edge.schema import require

# The published networks, each with its default width.
WIDTHS = {"cnn": 16, "fcnn": 16, "encoder": 12, "resnet": 16, "inception": 8, "mlp": 64, "tcn": 16, "scnn": 8}
ARCHITECTURES = ("matched", "strided", *WIDTHS)
TRANSFERS = ("ours", "published")
KIND_METHODS = ("network", "tcn", "linear-svm", "rbf-svm", "boosted-trees", "reinforcement")
FEATURE_METHODS = ("linear-svm", "rbf-svm", "boosted-trees")
MAX_WIDTH = 512
MAX_FOLDS = 20


@dataclass(frozen=True, kw_only=True)
class CheckOptions:
    site: Path
    output: Path

    def __post_init__(self) -> None:
        require(
            self.output.suffix.lower() in (".png", ".svg", ".pdf"),
            f"-o {self.output}: the name must end in .png, .svg or .pdf",
        )


@dataclass(frozen=True, kw_only=True)
class Options:
    hits: list[Path] = field(default_factory=list)
    channels: list[int] = field(default_factory=list)
    noise_kinds: list[str] = field(default_factory=list)
    effort: float = 1.0
    seed: int = 0

    def __post_init__(self) -> None:
        require(0.01 <= self.effort <= 100, "--effort must be 0.01 to 100")
        require(self.seed >= 0, "--seed must be 0 or more")


@dataclass(frozen=True, kw_only=True)
class NetworkOptions(Options):
    site: Path | None = None
    pretrain: list[Path] = field(default_factory=list)
    width: int | None = None
    unfreeze: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.width is None or 2 <= self.width <= MAX_WIDTH, f"--width must be 2 to {MAX_WIDTH}")


@dataclass(frozen=True, kw_only=True)
class FitOptions(NetworkOptions):
    arch: str | None = None
    transfer: str = "ours"
    output: Path = Path("model")

    def __post_init__(self) -> None:
        require(self.site or self.hits, "give --hits with labelled hits, --site with a drawing, or both")
        super().__post_init__()
        require(self.width is None or self.arch in WIDTHS, f"--width goes with --arch {', '.join(WIDTHS)}")
        published = self.transfer == "published"
        require(published or not self.unfreeze, "--unfreeze goes with --transfer published")
        require(
            not published or (self.hits and (self.site or self.pretrain)),
            "--transfer published needs --hits, and --site or --pretrain to transfer from",
        )
        require(
            not self.site or self.arch != "matched",
            "--arch matched only recognizes calibration points; leave it out with --site",
        )
        require(
            not self.pretrain or self.arch != "matched",
            "--arch matched learns nothing from --pretrain; leave one out",
        )


@dataclass(frozen=True, kw_only=True)
class StudyOptions(NetworkOptions):
    output: Path
    tests: list[Path] = field(default_factory=list)
    archs: list[str] = field(default_factory=list)
    kind_methods: list[str] = field(default_factory=list)
    ica: bool = False
    folds: int = 10

    def __post_init__(self) -> None:
        super().__post_init__()
        require(not self.output.is_file(), f"{self.output} is a file; choose a folder with -o")
        require(2 <= self.folds <= MAX_FOLDS, f"--folds must be 2 to {MAX_FOLDS}")
        for path in self.tests:
            require(
                path.resolve() not in {each.resolve() for each in self.hits},
                f"{path} is in both --hits and --test, so its score would mean nothing; leave one out",
            )


@dataclass(frozen=True, kw_only=True)
class ClassifyOptions(Options):
    file: Path
    method: str = "rbf-svm"
    ica: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        require(
            not self.ica or self.method in FEATURE_METHODS,
            f"--ica goes with --method {', '.join(FEATURE_METHODS)}",
        )
