import math

import numpy as np
import pytest
import torch
from truth import seeded

import geodiff as gd

GLOBE = gd.Sphere(2)
PLACES = [(35.5, 139.75), (-12.25, -77.0), (0.5, 20.125)]
EXPECTED = torch.tensor(
    [
        [math.cos(a) * math.cos(b), math.cos(a) * math.sin(b), math.sin(a)]
        for a, b in np.radians(PLACES)
    ]
)


def table(header, row, end="\n"):
    return (
        end.join([*([header] if header else []), *(row.format(*place) for place in PLACES)]) + end
    )


@pytest.fixture
def write(tmp_path):
    def write(text, encoding="utf-8"):
        (tmp_path / "points.csv").write_bytes(text.encode(encoding))
        return tmp_path / "points.csv"

    return write


@pytest.mark.parametrize(
    "text",
    [
        table("", "{},{}"),
        table("lat,lon", "{},{}", "\r\n"),
        table("lat,lon", "{},{}", "\r"),
        table("\ufeffLONGITUDE,LATITUDE", "{1},{0}"),
        table("# lon lat", "{1}   {0}"),
        table("Lat (°N)\tLong (°E)", "{}\t{}"),
        table("lon;lat", "{1};{0}").replace(".", ","),
        table("lat,lon", '"{}"|"{}"').replace(".", ",").replace("|", ","),
        table("Events, 2020\n\nlat, lon", "{}, {}\n,\n"),
        table("Events;\n;\nlon;lat\ndeg;deg", "{1};{0}"),
        table("# a source\n# a note, with a comma", "{},{}"),
        table(",0,1", "7,{},{}"),
        table("id,decimalLongitude,decimalLatitude,lat_error", "x,{1},{0},0.1"),
        table("time,latitude,longitude,gap,place", '2020-01-01T00:00Z,{},{},,"9 km N of A, B"'),
        table("lat,lon", "{},{}").replace("-77.0", "283"),
        table("lon,lat,", "{1},{0}"),
        table("lat,lon\n-,-", "{},{}"),
        table("Lat (°S),Lon (°W)", "-{},-{}").replace("--", ""),
        "lat,NS,lon,EW\n35.5,N,139.75,E\n12.25,S,77,W\n0.5,n,20.125,e\n",
        table("lat,lon", "{},{}").replace("-", "\N{MINUS SIGN}"),
        table("place,latitude,longitude,mag", "Alpha,{},{},5.1").replace("-", "\N{MINUS SIGN}"),
        "x,y,z\n" + "\n".join(",".join(map(str, row)) for row in EXPECTED.tolist()),
    ],
)
def test_files_as_people_save_them(write, text):
    assert torch.allclose(gd.read_points(write(text), GLOBE), EXPECTED, atol=1e-6)


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_windows_encodings(write, encoding):
    path = write(table("place\tlat\tlon", "São Tomé\t{}\t{}"), encoding)
    assert torch.allclose(gd.read_points(path, GLOBE), EXPECTED, atol=1e-6)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("# nothing\n\n", "is empty"),
        ("lat,lon\n", "is empty"),
        ("lat,lon\n10,20\n120,30\n", r"line 3 \(row 1.*'120' is not a latitude"),
        ("10,20\n10,400\n", "line 2.*not a longitude"),
        ("lat,lon\n10,20\nNaN,30\n", "line 3.*not a finite number"),
        ("lat,lon\n10,\n11,21\n12,22\n", "line 2.*not a finite number"),
        ("oops,20\n11,21\n12,22\n", "line 1.*'oops'"),
        ("lat,lon\nn/a,n/a\n11,21\n12,22\n", "line 2.*'n/a'"),
        ("lat,lon\n10,20\nn/a,n/a\n12,22\n", "line 3.*'n/a'"),
        ("lat,lon\n10,20\n#N/A,#N/A\n12,22\n", "line 3.*'#N/A'"),
        ("lat,lon\n10,20\n11\n12,22\n", "line 3: 1 cells"),
        ("a,b\n10,20\n", "columns="),
        ("# columns: lon lat\n10 20\n", "columns="),
        ("Longitude (deg) Latitude (deg)\n10 20\n", "columns="),
        ("a,b,c,lat_err,lon_err\n0,0,1,10,20\n", "columns="),
        ("lat,lon\n33.5S,70.1W\n10,20\n11,21\n", "line 2.*'33.5S'"),
        ("id,lat,lon\n1,10,20\n#2,11,21\n3,12,22\n", "line 3, could be a comment or data"),
        ("id,lat,lon\na,10,20\nb,11,21\nTotal,21,41\n", "line 4, is a 'Total' row"),
        ("0,1\n10,20\n", "header=True or False"),
        ("lat1,lon1,lat2,lon2\n1,2,3,4\n", "columns="),
        ("10,20,5\n11,21,6\n", "row 0.*not on Sphere"),
        ("0.1,0.2\n0.5,3\n-1,2\n1.2,-3\n0.3,0.3\n", "degrees=True or degrees=False"),
    ],
)
def test_bad_files_name_the_cause(write, text, message):
    with pytest.raises(ValueError, match=message):
        gd.read_points(write(text), GLOBE)


def test_columns_by_name_or_place_and_other_columns_aligned(write):
    path = write("kind,b,a,Mag\n\nA,139.75,35.5,5\n# skipped\nC,-77,-12.25,6\nA,20.125,0.5,7\n")
    for columns in (["A", "B"], [2, 1]):
        assert torch.allclose(gd.read_points(path, GLOBE, columns=columns), EXPECTED, atol=1e-6)
    assert gd.read_columns(path, "mag").tolist() == [5, 6, 7]
    assert gd.read_columns(path, ["mag", -1]).shape == (3, 2)
    assert gd.read_labels(path, "kind") == ["A", "C", "A"]
    with pytest.raises(ValueError, match="no column 'depth'; it has kind, b, a, Mag"):
        gd.read_columns(path, "depth")


def test_a_header_of_numbers(write):
    path, plane = write("2019,2020\n1.5,2.5\n"), gd.Euclidean(2)
    with pytest.raises(ValueError, match="header="):
        gd.read_points(path, plane)
    assert gd.read_points(path, plane, header=True).tolist() == [[1.5, 2.5]]
    assert gd.read_columns(path, "2020", header=True).tolist() == [2.5]
    assert len(gd.read_points(path, plane, header=False)) == 2


def test_torsions_keep_their_order_by_name(write):
    found = gd.read_points(write("name\tPSI\tPhi\nsite 1 2\t90\t-45\n"), gd.Torus(2))
    assert torch.allclose(found, torch.tensor([[-0.25, 0.5]]) * math.pi)


def test_angles(write):
    torus = gd.Torus(2)
    found = gd.read_points(write("1abc\tG\t-90\t270\n402d\tA\t45\t0\n"), torus)
    assert torch.allclose(found, torch.tensor([[-0.5, -0.5], [0.25, 0]]) * math.pi)
    path = write("phi,psi\n1.5,-3\n")
    with pytest.raises(ValueError, match="degrees=True or degrees=False"):
        gd.read_points(path, torus)
    assert gd.read_points(path, torus, degrees=False).tolist() == [[1.5, -3]]


def test_coordinates_keep_their_digits_and_refuse_a_guess(write):
    plane = gd.Euclidean(2)
    found = gd.read_points(write("5000000.01,1\n5000000.02,2\n"), plane)
    assert found.tolist() == [[5000000.01, 1], [5000000.02, 2]]
    with pytest.raises(ValueError, match="decimals or thousands"):
        gd.read_points(write("1,234\t5\n2,500\t6\n"), plane)
    with pytest.raises(ValueError, match="3 numeric columns"):
        gd.read_points(write("1,2,3\n"), plane)


@pytest.mark.parametrize(
    "domain", [GLOBE, gd.Sphere(2, 6371.0), gd.Sphere(3), gd.Torus(1), gd.Euclidean(2, 2)], ids=repr
)
@pytest.mark.parametrize("name", ["points.csv", "points.tsv", "points.npy"])
@pytest.mark.parametrize("degrees", [True, False])
def test_round_trip(tmp_path, domain, name, degrees):
    points = domain.project(torch.randn(30, *domain.shape, generator=seeded()))
    gd.write_points(tmp_path / name, points, domain, degrees=degrees)
    found = gd.read_points(tmp_path / name, domain)
    assert torch.allclose(found, points, atol=1e-6 * domain.length_scale)


def test_arrays(tmp_path):
    path = tmp_path / "points.npy"
    np.save(path, PLACES)
    assert torch.allclose(gd.read_points(path, GLOBE), EXPECTED, atol=1e-6)
    np.save(path, [[10, 0], [120, 0]])
    with pytest.raises(ValueError, match=r"row 1.*not a latitude"):
        gd.read_points(path, GLOBE)
    path.write_bytes(path.read_bytes()[:-4])
    with pytest.raises(ValueError, match="truncated"):
        gd.read_points(path, GLOBE)


def test_a_products_flat_factor_keeps_its_digits(tmp_path):
    domain = gd.Product(gd.Euclidean(1), gd.Torus(1))
    gd.write_points(tmp_path / "a.csv", domain.join([[5e6 + 0.125], [5e6 + 1]], [0.1]), domain)
    assert gd.read_points(tmp_path / "a.csv", domain)[0, 0] == 5e6 + 0.125


@pytest.mark.parametrize(
    "text",
    [
        "lat,NS,lon,EW\n-33.5,S,-70,W\n10,N,20,E",
        "lat,NS,lon,EW\n33.5,South,70,West\n10,North,20,East",
        "Latitude(s),Longitude(s)\n-33.5,-70\n10,20",
        "Ship's latitude,Ship's longitude\n-33.5,-70\n10,20",
        "s_lat,w_lon\n-33.5,-70\n10,20",
        "S Lat,W Lon\n33.5,70\n-10,-20",
        "lat,lon,wind\n-33.5,-70,W\n10,20,N",
        "south latitude,lon_W\n33.5,70\n-10,-20",
    ],
)
def test_hemispheres_are_read_once_and_only_where_they_are_meant(text, tmp_path):
    (tmp_path / "plain.csv").write_text("lat,lon\n-33.5,-70\n10,20")
    (tmp_path / "own.csv").write_text(text)
    found = [gd.read_points(tmp_path / name, gd.Sphere(2)) for name in ("own.csv", "plain.csv")]
    assert torch.equal(*found)


@pytest.mark.parametrize(
    ("row", "message"), [("12,,5", "line 3.*north or south"), ("-12,N,5", "line 3.*marked north")]
)
def test_an_unclear_hemisphere_is_named(row, message, tmp_path):
    (tmp_path / "own.csv").write_text(f"lat,NS,lon\n33.5,S,70\n{row}\n10,N,20")
    with pytest.raises(ValueError, match=message):
        gd.read_points(tmp_path / "own.csv", gd.Sphere(2))


def test_x_y_and_z_are_found_among_other_columns(tmp_path):
    (tmp_path / "own.csv").write_text("id,Z,X,depth,Y\n1,3,1,9,2\n2,6,4,8,5")
    assert gd.read_points(tmp_path / "own.csv", gd.Euclidean(3)).tolist() == [[1, 2, 3], [4, 5, 6]]
    with pytest.raises(ValueError, match="choose them with columns="):
        gd.read_points(tmp_path / "own.csv", gd.Euclidean(2))


def test_degrees_in_memory_and_formats_that_are_no_tables(tmp_path):
    points = gd.from_degrees([90.0, 0, -30], [0, 90, 180])
    expected = torch.tensor([[0, 0, 1], [0, 1, 0], [-(0.75**0.5), 0, -0.5]])
    torch.testing.assert_close(points.float(), expected)
    assert [float(each) for each in gd.to_degrees([1, -1, 2**0.5])] == pytest.approx([45, -45])
    with pytest.raises(ValueError, match=r"not as \.ply"):
        gd.write_points(tmp_path / "points.ply", points, gd.Sphere(2))
