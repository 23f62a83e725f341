# An agent with Plimsoll beside it. From the folder that the agent should work in:
#
#   ANTHROPIC_API_KEY=... docker compose -f path/to/docker/compose.yaml run --rm agent
services:
  plimsoll:
    build:
      context: ..
      dockerfile: docker/Dockerfile
    read_only: true
    cap_drop: [ALL]
    stop_grace_period: 130s
    environment:
      # If this is empty, a token is made in /data/admin-token.
      PLIMSOLL_ADMIN_TOKEN: ${PLIMSOLL_ADMIN_TOKEN:-}
    ports:
      - 127.0.0.1:8788:8788
    volumes:
      - checkpoints:/data

  agent:
    image: node:22
    command: [npx, --yes, "@anthropic-ai/claude-code"]
    working_dir: /project
    stdin_open: true
    tty: true
    environment:
      ANTHROPIC_BASE_URL: http://plimsoll:8787/anthropic
      ANTHROPIC_API_KEY: ${ANTHROPIC_API_KEY:?the agent needs a key}
    volumes:
      - ${PWD}:/project
    depends_on:
      plimsoll:
        condition: service_healthy

volumes:
  checkpoints:
