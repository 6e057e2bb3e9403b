from streamelm_cli.main import main

main()
