from capskit.cli.main import main

main()
