from colab_mcp.cli import main

main()
