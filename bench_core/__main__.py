from bench_core.cli import main

main(prog_name="benchbook")
