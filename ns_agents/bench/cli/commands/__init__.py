"""One module for each subcommand of `ns-bench`, with `add_arguments(parser)` and `main(args)`."""
