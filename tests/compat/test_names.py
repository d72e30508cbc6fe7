"""Whatever the release named still exists, with the same number, place or default."""

import json
import re
from pathlib import Path

import pytest
from google.protobuf.descriptor_pb2 import FileDescriptorSet
from versions import RELEASE, TODAY, run


def assert_kept(list_names, example):
    """`example` shows that `list_names` finds what it is meant to."""
    released = set(list_names(RELEASE))
    assert example in released
    assert released - set(list_names(TODAY)) == set()


def test_exported_symbols():
    def symbols(version):
        listing = run("nm", "-D", "--defined-only", version.lib / "liblpsd.so.0")
        return [line.split()[-1].replace("@@", "@") for line in listing.splitlines()]

    assert_kept(symbols, "lpsd_sample@LPSD_0.1")


def layout_program():
    """A program that prints each number of the release's headers. It repeats their prototypes, so
    it does not compile with headers in which one has changed."""
    header = RELEASE.built / "include/lpsd.h"
    text = RELEASE.cc("-E", "-P", header)
    macros = re.findall(r"^#define (LPSD_\w+) \(?-?\d", RELEASE.cc("-E", "-dM", header), re.M)
    numbers = sorted({*macros, *re.findall(r"\bLPSD_\w+", text)})
    for struct, body in re.findall(r"typedef struct (lpsd_\w+) \{(.*?)\} \1;", text, re.S):
        numbers.append(f"sizeof({struct})")
        for field in re.findall(r"(\w+)(?:\[\w+\])?[,;]", body):
            numbers += [f"offsetof({struct}, {field})", f"sizeof((({struct} *)0)->{field})"]
    prototypes = re.findall(
        r"^(?:static inline |)\w[\w *]*\blpsd_\w+\([^;{}]*\)(?=;|\n\{)", text, re.M
    )
    assert len(prototypes) > 30
    # sizeof fails on a function that is no longer declared, so it comes before the prototypes.
    functions = [re.search(r"(\w+)\(", prototype)[1] for prototype in prototypes]
    return "\n".join(
        [
            "#include <lpsd.h>\n#include <stdio.h>",
            *(f'_Static_assert(sizeof &{name}, "");' for name in functions),
            *(f"{prototype};" for prototype in prototypes),
            "int main(void) {",
            *(f'printf("{number}=%lld\\n", (long long){number});' for number in numbers),
            "}\n",
        ]
    )


def test_prototypes_constants_and_struct_layouts(tmp_path):
    (tmp_path / "layout.c").write_text(layout_program())

    def numbers(version):
        version.cc(tmp_path / "layout.c", "-o", tmp_path / "layout")
        return {k: int(v) for k, v in re.findall(r"(.+)=(.+)", run(tmp_path / "layout"))}

    released, today = numbers(RELEASE), numbers(TODAY)
    assert released["offsetof(lpsd_array, stride)"] == 8
    for name, number in released.items():
        # A limit may rise, and a struct that starts with its size may gain fields.
        sized = name.replace("sizeof(", "offsetof(").replace(")", ", size)")
        may_grow = name.startswith("LPSD_MAX_") or released.get(sized) == 0
        assert today[name] >= number if may_grow else today[name] == number, name


def test_protocol_messages(tmp_path):
    def declared(scope, messages, enums):
        for each in enums:
            yield from (f"{scope}{each.name}.{value.name} = {value.number}" for value in each.value)
        for each in messages:
            inner = f"{scope}{each.name}."
            yield from (f"{inner}{field.name} = {field.number}" for field in each.field)
            yield from ((inner, f.name, f.label, f.type, f.type_name) for f in each.field)
            yield from declared(inner, each.nested_type, each.enum_type)

    def fields(version):
        run("protoc", "-I", version.sources / "proto", "-o", tmp_path / "set", "lpsd.proto")
        (file,) = FileDescriptorSet.FromString((tmp_path / "set").read_bytes()).file
        return declared("", file.message_type, file.enum_type)

    assert_kept(fields, "Call.hello = 2")


def test_python_names_and_signatures():
    script = Path(__file__).with_name("python_names.py")
    released, today = (json.loads(version.python(script)) for version in (RELEASE, TODAY))
    assert "history_rows" in [name for name, _, _ in released["Sampler.sample"]]
    assert released.keys() - today.keys() == set()
    for function, parameters in released.items():
        now = {name: (position, default) for name, position, default in today[function]}
        for name, position, default in parameters:
            assert name in now, f"{function} lost {name}"
            new_position, new_default = now.pop(name)
            assert position in (None, new_position), f"{function} moved {name}"
            # A key of **options is optional, and its default is not in the signature.
            hidden = "optional" in (default, new_default) and new_default is not None
            assert hidden or default in (None, new_default), f"{function}: the default of {name}"
        if parameters:
            assert [name for name in now if now[name][1] is None] == [], f"{function} needs more"


def flags(version, *command):
    return re.findall(r"^ +(--[\w-]+)", version.program(*command, "--help"), re.M)


def test_the_daemons_flags():
    assert_kept(lambda version: flags(version, "lpsd"), "--max-clients")


def test_lpsctls_commands_and_options():
    def options(version):
        for command in re.findall(r"^  ([a-z]+) ", version.program("lpsctl", "--help"), re.M):
            yield from ((command, flag) for flag in flags(version, "lpsctl", command))

    assert_kept(options, ("sample", "--top-p"))


def test_metrics(sockets):
    def series(version):
        text = version.program("lpsctl", "metrics", "--socket", sockets[version])
        yield from re.findall(r"^# TYPE (.+)", text, re.M)
        for name, labels in re.findall(r"^(\w+)\{(.*)\}", text, re.M):
            for label, value in re.findall(r'(\w+)="(.*?)"', labels):
                yield name, label, None if name == "lpsd_info" else value

    assert_kept(series, ("lpsd_rows_total", "status", "EMPTY"))


def test_status_keys(sockets):
    def paths(value, prefix=""):
        if isinstance(value, dict):
            for key, inner in value.items():
                yield prefix + key
                yield from paths(inner, f"{prefix}{key}.")

    def keys(version):
        text = version.program("lpsctl", "status", "--json", "--socket", sockets[version])
        return paths(json.loads(text))

    assert_kept(keys, "rows_by_status.OK")


EVERY_SETTING = {
    "socket": "/run/lpsd/other.sock", "socket_mode": "0660", "socket_group": "0",
    "allowed_uids": [1000, 1001], "backend": "cpu", "device": "0", "threads": 4, "poll": True,
    "spin_us": 50, "max_clients": 100, "max_requests": 256, "max_replies": 64, "max_regions": 16,
    "max_client_bytes": "4GiB", "max_mapped_bytes": 1 << 33, "max_constraints": 100,
    "max_grammars": 10, "grammar_worker": "/opt/lpsd-grammar", "grammar_engine": "/opt/llguidance",
    "grammar_memory_mb": 512, "grammar_compile_ms": 1000, "grammar_mask_ms": 100,
    "grammar_cache": 4, "drain_ms": 1000, "stall_ms": 2000, "log_level": "debug",
}  # fmt: skip


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("mark", ["", "\ufeff"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
def test_configuration_files_load(tmp_path, encoding, mark, newline):
    manual = (RELEASE.sources / "docs/configuration.md").read_text()
    assert set(re.findall(r"^\| `(\w+)` \|", manual, re.M)) == EVERY_SETTING.keys()
    for text in (
        json.dumps(EVERY_SETTING, indent=2),
        re.search(r"```json\n(.*?)```", manual, re.S)[1],
        (RELEASE.sources / "packaging/lpsd.json").read_text(),
    ):
        (tmp_path / "lpsd.json").write_bytes((mark + text.replace("\n", newline)).encode(encoding))
        for version in (RELEASE, TODAY):
            version.program("lpsd", "--config", tmp_path / "lpsd.json", "--check-config")
