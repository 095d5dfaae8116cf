from trodden_client.cli import main

main()
