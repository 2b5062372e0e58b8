"""edge-node record: guided lead breaks, for calibration and for checks (docs/record.md)."""
