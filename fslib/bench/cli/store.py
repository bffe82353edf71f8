"""`fslib store`."""

import argparse

LARGEST = 8  # how many entries of a kind are listed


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

    home, waste = store.home(), inventory.waste()
    if arguments.prune:
        sizes = {path: inventory.size(path) for path in waste}
        freed = [size for path, size in sizes.items() if inventory.remove(path)]
        print(f"Deleted {len(freed)} entries, which freed {_size(sum(freed))}.")
        waste = inventory.waste()
    print(f"{home} holds {_size(inventory.size(home))}.")
    for kind in inventory.KINDS:
        paths = [path for path in home.glob(f"{kind}/*") if path.suffix != ".lock"]
        entries = sorted(((inventory.size(path), path.name) for path in paths), reverse=True)
        if entries:
            print(f"\n{kind}: {len(entries)} entries, {_size(sum(size for size, _ in entries))}")
            print(*(f"{_size(size):>10}  {name}" for size, name in entries[:LARGEST]), sep="\n")
    if waste:
        print(f"\n`fslib store --prune` would delete {len(waste)} entries:")
    for path, reason in sorted(waste.items()):
        print(f"{_size(inventory.size(path)):>10}  {path.relative_to(home)}  ({reason})")
