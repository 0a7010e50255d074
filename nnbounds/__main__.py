from nnbounds.cli.main import main

raise SystemExit(main())
