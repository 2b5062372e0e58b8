"""The site file, and the reader that all typed TOML files share."""

import json
from dataclasses import asdict

import numpy as np
import pytest

from edge.geometry import contains
from edge.schema import build
from edge.site import Site, load_site
from firmware_bridge.errors import UserError
from tests.plates import SMALL_SITE

POLYGONS = """[[zones.polygons]]
name = "weld"
points_mm = [[0, 0], [150, 0], [0, 120]]
[[zones.polygons]]
name = "web"
points_mm = [[150, 0], [150, 120], [60, 72]]
"""
WITH_POLYGONS = SMALL_SITE.replace("[zones]\ngrid = [2, 2]\n", POLYGONS)


@pytest.fixture
def read(tmp_path):
    def read(text, encoding="utf-8"):
        (tmp_path / "site.toml").write_bytes(text.encode(encoding))
        return load_site(tmp_path / "site.toml")

    return read


def test_grid_zones_count_from_the_lower_left_with_x_running_fastest(read):
    site = read(SMALL_SITE)
    points = np.array([[10, 10], [140, 10], [10, 110], [150, 120], [0, 0], [-1, 5], [np.nan, 3]])
    assert list(site.zone_outlines_mm) == ["1", "2", "3", "4"]
    assert site.zone_index(points).tolist() == [0, 1, 2, 3, 0, -1, -1]


def test_every_point_of_any_grid_lies_in_the_zone_that_arithmetic_gives(read):
    rng = np.random.default_rng(0)
    for columns, rows in rng.integers(1, 9, (15, 2)):
        site = read(SMALL_SITE.replace("[2, 2]", f"[{columns}, {rows}]"))
        shares = rng.random((200, 2))
        expected = (shares[:, 1] * rows).astype(int) * columns + (shares[:, 0] * columns).astype(int)
        assert np.array_equal(site.zone_index(shares * (150, 120)), expected)


def test_a_grid_gives_each_border_to_the_same_zone_as_its_outlines_do(read):
    site = read(SMALL_SITE.replace("[2, 2]", "[7, 11]"))
    outlines = list(site.zone_outlines_mm.values())
    corners = np.array([outline[0] for outline in outlines])
    for points in (corners, corners - 1e-9):
        expected = sum(number * contains(outline, points) for number, outline in enumerate(outlines, 1)) - 1
        assert np.array_equal(site.zone_index(points), expected)


def test_polygon_zones_may_leave_part_of_the_plate_out(read):
    site = read(WITH_POLYGONS)
    assert site.zone_index(np.array([[20, 20], [140, 70], [60, 115]])).tolist() == [0, 1, -1]


@pytest.mark.parametrize(
    "saved",
    [
        "\ufeff" + SMALL_SITE.replace("\n", "\r\n"),
        SMALL_SITE.replace("[plate]", "[Plate]").replace("size_mm", "Size_MM"),
        SMALL_SITE.replace("samples = 384", "samples = 384.0").replace("1_000_000", "1e6"),
    ],
)
def test_a_site_as_windows_or_a_person_saves_it_reads_the_same(read, saved):
    assert read(saved) == read(SMALL_SITE)


def test_a_material_is_found_in_any_letter_case_or_given_by_its_constants(read):
    assert read(SMALL_SITE.replace('"aluminium"', '"Stainless Steel"')).constants.youngs_modulus_gpa == 195
    table = "[material]\nyoungs_modulus_gpa = 45\npoisson_ratio = 0.35\ndensity_kg_m3 = 1780\n"
    assert read(SMALL_SITE.replace("aluminium", "magnesium") + table).constants.density_kg_m3 == 1780


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("thickness_mm", "thicknes_mm", "unknown key 'plate.thicknes_mm'; did you mean 'thickness_mm'"),
        ("thickness_mm = 2.0\n", "", "'plate.thickness_mm' is missing"),
        ("2.0", "2,0", "line 4.*decimals with a point"),
        ("2.0", '"2 mm"', "plate.thickness_mm must be a number"),
        ("2.0", "0.002", r"thickness_mm must be 0.1 to 100 \(in mm\)"),
        ("2.0", "nan", "finite"),
        ("[150, 120]", "[150]", "size_mm must have 2 values"),
        ("[22, 37]", "[22, 370]", r"sensors\[1\] is off the 150 × 120 mm plate"),
        ("[[sensors]]", "[sensors]", r"\[\[sensors\]\], in double brackets"),
        ("aluminium", "cfrp", "Composites cannot be simulated: train with --hits alone"),
        ("[2, 2]", "[40, 40]", "1600 zones; the limit is 256"),
        ("[25_000, 160_000]", "[25, 160]", "in Hz, not kHz"),
        ('"aluminium"', '"aluminium"\nedges = {left = "clampd"}', "plate.edges.left.*did you mean 'clamped'"),
        ("[zones]", "[[holes]]\nposition_mm = [22, 37]\ndiameter_mm = 9\n[zones]", "is in a hole"),
        ("[zones]", "[[holes]]\nposition_mm = [22, 37]\n[zones]", r"holes\[1\]: give position_mm with"),
        ("384", "384\nformat_version = 1", r"'acquisition.format_version'.*above the first \[table\]"),
        ("aluminium", "Al 6061", r"brass, glass\. For another"),
        ("[plate]", "format_version = 2\n[plate]", "upgrade aezone"),
    ],
)
def test_a_mistake_is_named_with_its_file(read, old, new, message):
    with pytest.raises(UserError, match=f"site.toml: .*{message}"):
        read(SMALL_SITE.replace(old, new))


def test_overlapping_or_twice_named_zones_are_refused(read):
    with pytest.raises(UserError, match="zones 'weld' and 'web' overlap"):
        read(WITH_POLYGONS.replace("[60, 72]", "[20, 30]"))
    with pytest.raises(UserError, match="two zones are named 'weld'"):
        read(WITH_POLYGONS.replace('"web"', '"weld"'))


def test_utf_16_gets_a_message(read):
    with pytest.raises(UserError, match="save it as UTF-8"):
        read(SMALL_SITE, "utf-16")


def test_a_site_comes_back_whole_from_json(read):
    site = read(WITH_POLYGONS + "[[masses]]\nposition_mm = [70, 60]\nsize_mm = [9, 4]\nmass_g = 3\n")
    assert build(Site, json.loads(json.dumps(asdict(site)))) == site


def test_a_damaged_site_is_read_or_refused_but_never_crashes(read):
    rng, refused = np.random.default_rng(1), 0
    scraps = ["", "0", "-1", "[]", "[[]]", '""', "true", "1e400", "{}", "1979-05-27", "[0, 0]", "99999999999"]
    lines = WITH_POLYGONS.splitlines()
    for _ in range(400):
        row = rng.integers(len(lines))
        changed = lines[row].partition("=")[0] + "=" * ("=" in lines[row]) + rng.choice(scraps)
        try:
            read("\n".join([*lines[:row], changed, *lines[row + 1 :]]))
        except UserError:
            refused += 1
    assert 200 < refused < 400
