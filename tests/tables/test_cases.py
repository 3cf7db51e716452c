"""Files in the layouts of other tools, each with its right reading in cases.csv."""

import csv
import warnings

from gslfast import InputError, read_table


def fault_of(folder, case):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            table, said = read_table(folder / case["file"]), []
            found = [str(number) for number in (*table.shape, round(table.values.sum()))]
        except InputError as error:
            found, said = None, [str(error)]
    said = [
        str(each).replace(str(folder / case["file"]), "") for each in (*said, *(w.message for w in caught))
    ]
    is_right = found == [case["rows"], case["columns"], case["total"]]
    is_asked = any(all(name in message for name in case["names"].split(";")) for message in said)
    accepted = {"read": is_right, "ask": is_asked, "read_or_ask": is_right or is_asked}[case["accept"]]
    return None if accepted else (case["file"], found, said)


def test_every_case(data_folder):
    with (data_folder / "files" / "cases.csv").open(encoding="utf-8") as file:
        faults = [fault_of(data_folder / "files", case) for case in csv.DictReader(file)]
    assert faults and [fault for fault in faults if fault] == []
