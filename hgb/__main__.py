from hgb.cli import main

main()
