from npusim.tools.cli import main

raise SystemExit(main())
