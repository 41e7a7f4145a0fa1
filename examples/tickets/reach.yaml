tools:
  # The ticket agent serves it. This adds the event, which is published atomically with each success.
  - name: ticket.create
    protocol: agent
    emits: {type: ticket.created, key: id, fields: [id, title]}

agents:
  - agent_id: support
    allow: ["ticket.*"]
  - agent_id: ticket_agent
    provide: ["ticket.*"]
  - agent_id: notifier
    subscribe: ["ticket.*"]

subscriptions:
  # In force from now on, whether or not the notifier runs.
  - {agent_id: notifier, name: new-tickets, pattern: ticket.created}
