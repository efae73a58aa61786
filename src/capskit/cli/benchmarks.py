"""The result of `bench`, as text."""

from capskit.cli.output import Result, machine, table

_GROWN = ("children", "parents", "batch")


def show(result: Result) -> None:
    def cell(value: float | None, spelling: str) -> str:
        return "-" if value is None else format(value, spelling)

    rows, kernels = [], []
    for name, case in result["cases"].items():
        for side in filter(case.__contains__, ("auto", "reference", "compiled")):
            found = case[side]
            first = (name, str(case["batch_size"])) if side == "auto" else ("", "")
            times = f"{found['ms']:,.1f}", "-".join(f"{end:,.1f}" for end in found["spread"])
            rest = cell(found["extra_mb"], ",.0f"), cell(found["inference_ms"], ".2f")
            rows.append((*first, side, *times, f"{found['ms'] / case['auto']['ms']:.1f}x", *rest))
        if case["share"]:
            growth = (cell(case.get("growth", {}).get(key), ".1f") for key in _GROWN)
            kernels.append((name, f"{case['share']:.0%}", *growth))
    table(("case", "batch", "backend", "ms", "spread", "time", "MB", "infer ms"), rows)
    print(
        "A forward and backward pass, with its time as a multiple of that of `auto`, and inference "
        f"on one example, on {machine(result['machine'])}."
    )
    if kernels:
        print()
        table(("kernel", "share", *(f"10x {key}" for key in _GROWN)), kernels)
        print(
            f"The share of {result['product_gflops']:,.0f} GFLOP/s, the speed of matrix products "
            "here. A routing's time should grow no more than ten times with ten times the work."
        )
