from stream_ad.cli.main import main

main()
