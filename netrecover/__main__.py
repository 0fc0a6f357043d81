from netrecover.cli import main

raise SystemExit(main())
