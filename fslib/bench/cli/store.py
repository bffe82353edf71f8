"""`fslib store`."""

import argparse

LARGEST = 8  # entries of a kind that are listed, beside those with a remark


def declare(commands: argparse._SubParsersAction) -> None:
    command = commands.add_parser("store", help="show what the store holds, with sizes")
    command.add_argument("--prune", action="store_true", help="delete leftovers, damaged files and outdated copies")
    command.set_defaults(action=show)


def _size(count: int) -> str:
    if count >= 1e9:
        return f"{count / 1e9:.1f} GB"
    return f"{count / 1e6:.1f} MB" if count >= 1e6 else f"{count / 1e3:.0f} kB"


def show(arguments: argparse.Namespace) -> None:
    from fslib.bench import inventory, store

    found = inventory.entries()
    if arguments.prune:
        removed = [entry for entry in found if entry.is_waste and inventory.remove(entry)]
        print(f"Deleted {len(removed)} entries, which freed {_size(sum(entry.size for entry in removed))}.")
        found = inventory.entries()
    print(f"{store.home()} holds {_size(sum(entry.size for entry in found))}.")
    for kind in inventory.KINDS:
        own = sorted((entry for entry in found if entry.kind == kind), key=lambda entry: -entry.size)
        shown = [entry for place, entry in enumerate(own) if place < LARGEST or entry.remark]
        if own:
            print(f"\n{kind}: {len(own)} entries, {_size(sum(entry.size for entry in own))}")
        for entry in shown:
            name = entry.path.relative_to(store.home() / kind)
            print(f"{_size(entry.size):>10}  {name}" + (f"  ({entry.remark})" if entry.remark else ""))
        if len(shown) < len(own):
            print(f"{'':10}  and {len(own) - len(shown)} smaller ones")
    if waste := [entry.size for entry in found if entry.is_waste]:
        print(f"\n`fslib store --prune` would delete {len(waste)} of these, and free {_size(sum(waste))}.")
