"""Finds an agent that opens tickets, and has it open one. It uses the blocking client."""

import os
import sys

from agent_reach import AgentReachClient

with AgentReachClient("support", os.environ.get("REACH_URL", "http://127.0.0.1:7443")) as client:
    matches = client.discover(query="open a ticket", input_schema={"title": "string"})
    if not matches:
        sys.exit("nobody opens tickets; start ticket_agent.py")
    best = matches[0]
    ticket = client.invoke(best.agent_id, {"title": sys.argv[1]}, capability=best.capability_name).raise_for_status()
    print(f"{best.agent_id} opened ticket {ticket.data['id']}")
