"""usage: abi.py check|record BUILD_FOLDER
       abi.py test

check   fails if the libraries would break a program that was built against the record in tests/compat
record  writes that record, if the check passes or there is none
test    shows that the check refuses each kind of break, and accepts each kind of growth

libabigail reads a stand-in for each library, whose functions are the headers' with empty bodies. So the
record holds public types only, and needs no debug build. The real library must export the same symbols.
"""

import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

ROOT = Path(__file__).resolve().parent.parent
RECORDS = ROOT / "tests" / "compat"
ABIDW = (
    "abidw --drop-private-types --drop-undefined-syms --no-architecture --no-corpus-path --no-comp-dir-path"
    " --no-show-locs --no-elf-needed --no-parameter-names --no-write-default-sizes --type-id-style hash"
)
# "Harmless" changes, such as a member's new name, would still break a user's source.
ABIDIFF = "abidiff --no-default-suppression --no-added-syms --harmless"


def run(*command: str | Path, cwd: Path | None = None) -> str:
    return subprocess.run(command, cwd=cwd, check=True, stdout=subprocess.PIPE, text=True).stdout


def header_text(include: Path) -> str:
    text = "".join(path.read_text() for path in sorted(include.glob("borax/*.h")))
    return re.sub(r"/\*.*?\*/", "", text, flags=re.DOTALL)


def public_stand_in(include: Path) -> str:
    """Macros and unnamed enums leave no trace in a library, so their values become one more enum."""
    text = header_text(include)
    constants = re.findall(r"^#define (BX_(?!VERSION)\w+) \(?(?:-?\d|INT)", text, re.MULTILINE)
    constants += re.findall(r"BX_\w+", "".join(re.findall(r"^enum \{.*?\}", text, re.MULTILINE | re.DOTALL)))
    values = ", ".join(f"VALUE_OF_{name} = {name}" for name in constants)
    functions = re.findall(r"^BX_API [^;]*", text, re.MULTILINE)
    return "\n".join(
        ["#include <borax/borax.h>", f"enum constants {{{values}}} constants;"]
        + [f"{function} {{ __builtin_trap(); }}" for function in functions]
    )


def transport_stand_in(_: Path) -> str:
    return '#include "dist/transport.h"\nconst bxi_transport BXI_TRANSPORT = {0};'


STAND_INS: dict[str, Callable[[Path], str]] = {
    "libborax": public_stand_in,
    "libborax_dist": transport_stand_in,
}


def describe(name: str, include: Path, work: Path) -> Element:
    """The library's interface as abidw's XML."""
    major = re.findall(r"BX_VERSION_MAJOR (\d+)", header_text(include))[0]
    (work / f"{name}.c").write_text(STAND_INS[name](include))
    flags = ["-std=c11", "-gdwarf-4", "-shared", "-fPIC", "-nostdlib", f"-Wl,-soname,{name}.so.{major}"]
    flags.append("-D__struct_FILE_defined")  # glibc's own struct stays opaque
    run("gcc", *flags, f"-I{include}", f"-I{ROOT / 'src'}", f"{name}.c", "-o", f"{name}.so", cwd=work)
    public = ["--headers-dir", str(include), "--headers-dir", str(ROOT / "src" / "dist")]
    return ElementTree.fromstring(
        run(*ABIDW.split(), *public, "--header-file", f"{name}.c", f"{name}.so", cwd=work)
    )


def named(corpus: Element, tag: str) -> dict[str, Element]:
    return {each.attrib["name"]: each for each in corpus.iter(tag) if len(each)}


def remove_growth(now: Element, record: Element) -> None:
    """Takes out new enumerators, and members past the recorded end of a struct that starts with its size.

    A member in the recorded struct's last padding stays, and so fails: old programs leave rubbish there.
    abidiff's own suppression rules accept that, and hide other changes to a struct that has grown.
    """
    structs, enums = named(now, "class-decl"), named(now, "enum-decl")
    for name, old in named(record, "class-decl").items():
        if name not in structs or old[0][0].get("name") != "size" or name.startswith("bxi_"):
            continue
        bits = old.attrib["size-in-bits"]
        for member in list(structs[name]):
            if int(member.attrib["layout-offset-in-bits"]) >= int(bits):
                structs[name].remove(member)
                structs[name].set("size-in-bits", bits)
    for name, old in named(record, "enum-decl").items():
        known = {each.get("name") for each in old}
        for each in list(enums.get(name, ())):
            if each.get("name") not in known:
                enums[name].remove(each)


def write(corpus: Element, path: Path) -> None:
    """A line for each declaration, without the attributes that are the same on all."""
    text = ElementTree.tostring(corpus, encoding="unicode").replace('"', "'").replace(" />", "/>")
    text = re.sub(r" (visibility='default'|binding='global'|access='public'|mangled-name='\w+')", "", text)
    text = re.sub(
        r"\n *(?=<(parameter|return|var-decl name='\w+' type-id='\w+'/|/data-member|/function))", "", text
    )
    path.write_text(re.sub(r"\n +", "\n", text) + "\n")


def breaks(name: str, include: Path, work: Path) -> str:
    """abidiff's report, or nothing if the headers keep to the record."""
    record, now = RECORDS / f"{name}.abi", describe(name, include, work)
    remove_growth(now, ElementTree.parse(record).getroot())
    write(now, work / "now.abi")
    result = subprocess.run(
        [*ABIDIFF.split(), record, work / "now.abi"], check=False, capture_output=True, text=True
    )
    if result.returncode & 3:
        sys.exit(f"abidiff failed: {result.stderr}")
    return result.stdout if result.returncode else ""


def mismatch(corpus: Element, library: Path) -> str:
    """How the real library differs from its stand-in."""
    if not library.exists():
        return f"{library} has not been built"
    declared = {each.attrib["name"] for each in corpus.iter("elf-symbol")} - {"constants"}
    exported = set(run("nm", "-D", "--defined-only", "--format=just-symbols", library).split())
    if declared != exported:
        return f"only declared: {sorted(declared - exported)}; only exported: {sorted(exported - declared)}"
    soname = corpus.attrib["soname"]
    return "" if f"soname: [{soname}]" in run("readelf", "-d", library) else f"its soname is not {soname}"


def check(build: Path, work: Path, records: bool) -> None:
    for name in STAND_INS:
        record, corpus = RECORDS / f"{name}.abi", describe(name, ROOT / "include", work)
        fault = mismatch(corpus, build / f"{name}.so")
        if not fault and (record.exists() or not records):
            fault = breaks(name, ROOT / "include", work)
        if fault:
            sys.exit(f"{fault}\n{name} does not keep to its record: see docs/contributing.md")
        if records:
            write(corpus, record)
        print(f"{name} keeps to {record.relative_to(ROOT)}")


@dataclass
class Trial:
    """An edit to a header, and a word of abidiff's report on it; None if it is compatible."""

    what: str
    header: str
    before: str
    after: str
    reported: str | None


RELU, SORT_END = "BX_API bx_tensor *bx_relu(bx_tensor *x);", "} bx_sort_opts;"
TRIALS = (
    Trial("a new function", "activation", RELU, RELU + "\nBX_API int bx_novel(void);", None),
    Trial("an appended option", "sort", SORT_END, "int64_t novel;" + SORT_END, None),
    Trial("an appended result", "train", "} bx_score;", "double novel; } bx_score;", None),
    Trial("a new enumerator", "pad", "} bx_pad_mode;", "BX_PAD_NOVEL = 99 } bx_pad_mode;", None),
    Trial("a removed function", "activation", RELU, "", "bx_relu"),
    Trial("a changed argument", "activation", "double slope", "float slope", "bx_leaky_relu"),
    Trial("a new argument", "activation", RELU, RELU.replace("*x", "*x, int novel"), "bx_relu"),
    Trial("an inserted option", "sort", "bool descending;", "int64_t novel; bool descending;", "novel"),
    Trial("an option in old padding", "sort", SORT_END, "bool novel;" + SORT_END, "novel"),
    Trial("a renamed option", "sort", "bool descending;", "bool falling;", "falling"),
    Trial("a change beside growth", "sort", "bool descending;", "int descending; long n;", "descending"),
    Trial("growth without a size", "device", "} bx_device;", "int64_t novel; } bx_device;", "bx_device"),
    Trial("a renumbered enumerator", "pad", "BX_PAD_CIRCULAR = 4", "BX_PAD_CIRCULAR = 99", "BX_PAD_CIRCULAR"),
    Trial("a changed callback", "data", "int64_t done, ", "int done, ", "bx_scan_callback"),
    Trial("a changed constant", "data", "BX_NO_WORKERS (-1)", "BX_NO_WORKERS (-2)", "BX_NO_WORKERS"),
)  # fmt: skip


def test(work: Path) -> None:
    for trial in TRIALS:
        include = shutil.copytree(ROOT / "include", work / "include", dirs_exist_ok=True)
        header = include / "borax" / f"{trial.header}.h"
        if trial.before not in header.read_text():
            sys.exit(f"{header.name} no longer has '{trial.before}'")
        header.write_text(header.read_text().replace(trial.before, trial.after))
        report = breaks("libborax", include, work)
        if trial.reported not in report if trial.reported else report:
            sys.exit(f"{report}\nthe check misjudges {trial.what}")
        print(f"{'refuses' if report else 'accepts'} {trial.what}")


def main() -> None:
    with tempfile.TemporaryDirectory() as work:
        match sys.argv[1:]:
            case ["check" | "record" as action, build]:
                check(Path(build), Path(work), action == "record")
            case ["test"]:
                test(Path(work))
            case _:
                sys.exit(__doc__)


if __name__ == "__main__":
    main()
