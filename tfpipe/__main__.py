from tfpipe.cli.main import main

main()
