-- Says which profile is shown, and lets the user choose another.
local server = require("hotfuse.server")

local M = { label = "" }

--- Updates the label for status lines, and tells the user if the profile is a new one.
function M.announce(client_id)
  local client = vim.lsp.get_client_by_id(client_id)
  server.send(client, "status", vim.empty_dict(), function(status)
    local profile = server.given(status.profile)
    local old_label = M.label
    M.label = profile and ("%s (%s)"):format(profile.name, profile.description) or ""
    if profile and M.label ~= old_label then
      server.tell("using " .. M.label)
    end
  end)
end

local function choose(choice)
  server.send(server.client(0), "selectProfile", choice)
end

--- The menu's entries: every profile that was found, and each step of the loaded one.
local function entries(found, status)
  local loaded = server.given(status.profile)
  local all = { { label = "The newest, and its slowest rank", choice = vim.empty_dict() } }
  for _, profile in ipairs(found) do
    local rank = server.given(profile.rank) and (", rank %d"):format(profile.rank) or ""
    local label = ("%s (%s%s)"):format(profile.name, os.date("%Y-%m-%d %H:%M", profile.modified), rank)
    table.insert(all, { label = label, choice = { profile = profile.path } })
  end
  if loaded and #loaded.steps > 1 then
    for _, step in ipairs(loaded.steps) do
      local choice = vim.tbl_extend("force", status.choice, { step = step })
      table.insert(all, { label = ("Only step %d"):format(step), choice = choice })
    end
  end
  return all
end

local function show_menu(all)
  local function label(entry)
    return entry.label
  end
  vim.ui.select(all, { prompt = "Profile", format_item = label }, function(picked)
    if picked then
      choose(picked.choice)
    end
  end)
end

function M.pick(path)
  if path then
    choose({ profile = vim.fs.abspath(path) })
    return
  end
  server.run("profiles", {}, function(found)
    server.run("status", {}, function(status)
      show_menu(entries(found, status))
    end)
  end)
end

return M
