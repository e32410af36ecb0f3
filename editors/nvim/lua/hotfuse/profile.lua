-- Which profile is shown.
local server = require("hotfuse.server")

local M = { label = "" }

function M.announce(client_id)
  local client = vim.lsp.get_client_by_id(client_id)
  server.send(client, "status", vim.empty_dict(), function(status)
    local profile, before = server.given(status.profile), M.label
    M.label = profile and ("%s (%s)"):format(profile.name, profile.description) or ""
    if profile and M.label ~= before then
      server.tell("using " .. M.label)
    end
  end)
end

local function choose(choice)
  server.send(server.client(0), "selectProfile", choice)
end

function M.pick(path)
  if path then
    return choose({ profile = vim.fs.abspath(path) })
  end
  server.run("profiles", {}, function(found)
    server.run("status", {}, function(status)
      local profile = server.given(status.profile)
      local choices = { { label = "The newest, and its slowest rank", choice = vim.empty_dict() } }
      for _, other in ipairs(found) do
        local rank = server.given(other.rank) and (", rank %d"):format(other.rank) or ""
        local label = ("%s (%s%s)"):format(other.name, os.date("%Y-%m-%d %H:%M", other.modified), rank)
        table.insert(choices, { label = label, choice = { profile = other.path } })
      end
      for _, step in ipairs(profile and #profile.steps > 1 and profile.steps or {}) do
        table.insert(choices, { label = ("Only step %d"):format(step), choice = { profile = profile.path, step = step } })
      end
      local function label(item)
        return item.label
      end
      vim.ui.select(choices, { prompt = "Profile", format_item = label }, function(picked)
        return picked and choose(picked.choice)
      end)
    end)
  end)
end

return M
