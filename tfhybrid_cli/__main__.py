from tfhybrid_cli import main

main()
